import pytest


@pytest.fixture
def hosts(site):
    pytest.importorskip("rq", reason="the extra `cluster` is not installed")
    from tests.cluster.hosts import Hosts

    hosts = Hosts(site)
    yield hosts
    hosts.close()
