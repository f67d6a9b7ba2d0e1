from contextlib import closing

import pytest

from tests.support.channels import Hook, MailServer


@pytest.fixture(autouse=True)
def no_proxy(monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def hook():
    with closing(Hook()) as server:
        yield server


@pytest.fixture
def other_hook():
    with closing(Hook()) as server:
        yield server


@pytest.fixture
def mail():
    with closing(MailServer()) as server:
        yield server
