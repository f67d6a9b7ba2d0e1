from contextlib import ExitStack

import pytest

from keysarium_worker.sdk.testing import call_worker
from keysarium_worker.workers.agent_health import worker
from tests.workers.agent_health.replay import KEY, Studio, serve_http
from tests.workers.agent_health.scenarios import recorded


class Installation:
    """A replay server on HTTP, and a project that checks it."""

    def __init__(self, server, project):
        self.server = server
        self.studio = server.studio
        self.scenario = server.studio.scenario
        self.project = project

    def check(self, params=None, **settings):
        settings = {"url": self.server.url, "token_env": "STUDIO_KEY"} | settings
        return call_worker(worker, self.project, params=params, settings=settings, worker_type="agent-health")

    def health(self, params=None, **settings):
        return self.check(params, **settings).json("agent-health.json")

    def answer(self, tool, result, **only_with):
        """Answer one tool's calls with `result` from now on."""
        before = self.studio.fault
        self.studio.fault = lambda called, arguments: (
            result if called == tool and only_with.items() <= arguments.items() else before(called, arguments)
        )


@pytest.fixture
def serve(tmp_path, monkeypatch):
    monkeypatch.setenv("STUDIO_KEY", KEY)
    with ExitStack() as stack:
        yield lambda scenario: Installation(stack.enter_context(serve_http(Studio(scenario))), tmp_path)


@pytest.fixture
def fleet(serve):
    return serve(recorded("fleet"))


@pytest.fixture
def healthy(serve):
    return serve(recorded("healthy"))
