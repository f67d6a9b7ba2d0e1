from contextlib import ExitStack

import pytest

from keysarium_worker.client import Client
from keysarium_worker.web.access import Access
from tests.support.site import shell_worker
from tests.web.serving import served

TYPES = ("check", "other")


@pytest.fixture
def open_web(site, monkeypatch):
    """Serves the site in this process. Its types are given, which saves each test a process."""
    site.configure(*(shell_worker(name, "true") for name in TYPES))
    listed = [{"name": name, "description": f"Does {name}.", "params": None, "error": None} for name in TYPES]
    monkeypatch.setattr(Client, "types", lambda _: listed)
    with ExitStack() as stack:
        yield lambda **access: stack.enter_context(served(site, Access(**access)))


@pytest.fixture
def web(open_web):
    return open_web()
