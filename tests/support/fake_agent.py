"""An agent that is a shell script, on a PATH from which no real one can be reached."""

import shutil
import textwrap

_TOOLS = ("sh", "cat", "sleep", "mkdir", "rm", "touch", "ln", "mkfifo", "head", "env")
# What a model would take from the prompt: it keeps that and its arguments, and learns its folder from it.
_OPENING = """\
#!/bin/sh
[ "$1" = --version ] && { echo "$VERSION"; exit; }
cat > "$OUTPUT_DIR/output/prompt.txt"
printf '%s\\n' "$@" > "$OUTPUT_DIR/output/arguments.txt"
while read -r line; do case $line in "Folder: "*) DIR=${line#Folder: };; esac; done < "$OUTPUT_DIR/output/prompt.txt"
status() { printf '%s' "$1" > "$DIR/status.json"; }
await() { until [ -e "$1" ]; do sleep 0.05; done; }
"""


def template(name="digest", model="haiku"):
    return textwrap.dedent(f"""\
        # Worker Template: Weekly notes

        ## Worker Identity

        - **Type:** {name}
        - **Model:** {model}
        - **Purpose:** Sum up the week's notes

        Folder: {{OUTPUT_DIR}}

        ```json
        {{"worker_id": "{{WORKER_ID}}", "started_at": "{{the time now}}", "progress": {{"phase": "reading"}}}}
        ```
        """)


def install_agent(site, script, name="agent", opening=_OPENING):
    """Also gives the site the template of the type `digest`."""
    folder = site.base / "bin"
    if not folder.exists():
        folder.mkdir()
        for tool in _TOOLS:
            (folder / tool).symlink_to(shutil.which(tool))
        site.write("lib/worker-templates/weekly.md", template())
    site.env = {key: value for key, value in site.env.items() if not key.startswith("XDG_")} | {"PATH": str(folder)}
    (folder / name).write_text(opening + textwrap.dedent(script))
    (folder / name).chmod(0o755)
