import pytest

from tests.workers.health_check.projects import Install


@pytest.fixture
def plain(tmp_path):
    """An empty project."""
    return Install(tmp_path.resolve() / "project")


@pytest.fixture
def fresh(plain):
    """Keysarium as its installer leaves it."""
    return plain.install()


@pytest.fixture
def intact(fresh):
    """A project in use, in which every check has something to look at."""
    return fresh.use()
