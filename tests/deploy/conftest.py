import os

import pytest


class FakeTools:
    """Stand-ins for the system's service tools, so that no test reaches a real service manager."""

    def __init__(self, folder):
        self.folder = folder
        folder.mkdir()
        for name in ("systemctl", "loginctl", "launchctl"):
            self.answer(name, "")

    def answer(self, name, text, code=0):
        (self.folder / f"{name}.answer").write_text(text)
        script = f'echo "${{0##*/}} $*" >> "${{0%/*}}/calls"; cat "$0.answer" >&{2 if code else 1}; exit {code}'
        (self.folder / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.folder / name).chmod(0o755)

    def calls(self):
        path = self.folder / "calls"
        return path.read_text().splitlines() if path.exists() else []


@pytest.fixture(autouse=True)
def tools(site, monkeypatch):
    tools = FakeTools(site.base / "tools")
    site.env |= {"PATH": f"{tools.folder}:{os.environ['PATH']}", "XDG_CONFIG_HOME": str(site.home / ".config")}
    for name in ("PATH", "XDG_CONFIG_HOME", "HOME"):
        monkeypatch.setenv(name, site.env[name])
    return tools
