"""A stand-in for a pipeline: it counts the packages, and leaves a state file and a sync marker."""

import json
import time
from pathlib import Path

began = time.monotonic()
packages = len(list(Path("packages").iterdir()))
state = {
    "status": "succeeded",
    "finished_at": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
    "packages": packages,
    "stage_seconds": {"scan": round(time.monotonic() - began, 6)},
}
Path("state").mkdir(exist_ok=True)
Path("state/pipeline.json").write_text(json.dumps(state))
Path("state/last-sync").touch()
