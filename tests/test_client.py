from concurrent.futures import ThreadPoolExecutor

import pytest

from keysarium_worker.client import Client, ConfigError, RequestError, UnknownWorker
from tests.support.faults import QUICK
from tests.support.site import GATED, shell_worker
from tests.support.waiting import eventually


@pytest.fixture
def client(site, monkeypatch):
    monkeypatch.setenv("KEYSARIUM_TEST_SITE", str(site.base))
    return Client(site.root)


@pytest.mark.parametrize("has_daemon", [True, False])
def test_start_stop_wait_and_read(site, client, has_daemon):
    site.configure(shell_worker("slow", f"echo hello; {GATED}"))
    if has_daemon:
        site.serve()
    assert client.daemon_running() == has_daemon

    worker_id = client.start("slow", {"n": 1}, meta={"by": "me"}, timeout="5m")

    site.wait_started(worker_id)
    with pytest.raises(TimeoutError):
        client.wait(worker_id, 0.05)
    client.stop(worker_id[:-2])
    status = client.wait(worker_id, 30)
    assert (status.status, status.meta, status.is_final) == ("stopped", {"by": "me"}, True)
    assert (client.log(worker_id), client.params(worker_id), client.findings(worker_id)) == ("hello\n", {"n": 1}, None)
    assert client.workers("slow") == [status]
    site.wait_listed(worker_id, "stopped")
    with pytest.raises(RequestError, match="did you mean 'slow'"):
        client.start("slw")
    with pytest.raises(RequestError, match="already used"):
        client.start("slow", worker_id=worker_id)


def test_many_senders_at_once_each_get_their_own_worker(site, client):
    site.configure(QUICK)
    site.serve()

    def submit_same_id(_):
        try:
            return client.submit("quick", worker_id="same")
        except RequestError:
            return None

    with ThreadPoolExecutor(8) as pool:
        ids = list(pool.map(lambda _: client.submit("quick"), range(60)))
        winners = list(filter(None, pool.map(submit_same_id, range(40))))

    assert winners == ["same"]
    assert {client.wait(each, 60).status for each in [*ids, "same"]} == {"completed"}
    eventually(lambda: len(site.registry()) == len(site.folders()) == 61)


def test_errors(site, client):
    with pytest.raises(UnknownWorker):
        client.status("nobody")
    with pytest.raises(RequestError, match="only JSON values"):
        client.submit("quick", {"when": object()})
    site.configure(QUICK)
    assert "quick" in [each["name"] for each in client.types()]
    site.configure("[nonsense]")
    with pytest.raises(ConfigError, match="nonsense"):
        client.types()
