"""`keysarium-worker web` as users start it."""

import json

from tests.support.site import shell_worker
from tests.web.serving import http_client, spawn_web

TOKEN = "0123456789abcdef"


def test_beyond_loopback_it_needs_a_token(site):
    site.env.pop("KEYSARIUM_WEB_TOKEN", None)
    assert "needs a token" in site.cli("web", "--host", "0.0.0.0", "--port", 0, expect=2).stderr


def test_as_in_a_container_with_no_daemon(site):
    site.configure(shell_worker("dump", 'env; cat "$PARAMS_FILE"'))
    server, port = spawn_web(site, "--host", "0.0.0.0", env={"KEYSARIUM_WEB_TOKEN": TOKEN})
    with http_client(port) as web:
        web.headers["Host"] = "localhost:18765"  # published under another port
        assert [web.get(address).status_code for address in ("/healthz", "/", "/metrics")] == [200, 401, 401]
        web.headers["Authorization"] = f"Bearer {TOKEN}"

        started = web.post("/start/dump", data={"params": '{"depth": 2}'}).headers["location"]

        assert site.wait(started.removeprefix("/workers/"))["status"] == "completed"
        log = web.get(f"{started}/log").text
        assert ("WORKER_ID=" in log, TOKEN in log, json.loads(log.splitlines()[-1])) == (True, False, {"depth": 2})
        assert "did you mean &#39;dump&#39;" in web.post("/start/dmup").text
        refused = web.post("/start/health-check", data={"param.checks": ["brain-state", "nonsense"]})
        assert (refused.status_code, "params.checks[2]: expected" in refused.text) == (400, True)
        assert 'value="brain-state" checked' in refused.text

        site.configure('[web]\nallowed_hosts = ["https://ci.test"]')
        assert "worker.toml: web.allowed_hosts[1]: expected a host name" in web.get("/").text
        assert "keysarium_config_valid 0.0" in web.get("/metrics").text
    site.configure("")
    assert "choose another with --port" in site.cli("web", "--port", port, expect=2).stderr

    server.terminate()
    assert (server.wait(30), server.stderr.read()) == (0, b"")
