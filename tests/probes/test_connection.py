import sqlite3
from contextlib import closing

import pytest
import trustme

from keysarium_worker.probes.address import read_address
from tests.support.servers import HOST, closed_port, postgres_server, redis_server, silent_port, web_server


@pytest.fixture
def ask(probe, monkeypatch):
    def ask(url, **keys):
        monkeypatch.setenv("DB_URL", url)
        return probe("connection", url_env="DB_URL", **keys)

    return ask


def test_postgres_in_each_way_of_logging_in(ask, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    methods = {"postgres": "trust", "scram": "scram-sha-256", "old": "md5", "clear": "password"}
    with postgres_server(
        rules=[f"host all {user} {HOST}/32 {method}" for user, method in methods.items()],
        sql=[
            "CREATE ROLE scram LOGIN PASSWORD 'p@ss/wörd#1'",
            "CREATE ROLE clear LOGIN PASSWORD 'p@ss/wörd#1'",
            "SET password_encryption = 'md5'",
            "CREATE ROLE old LOGIN PASSWORD 'p@ss/wörd#1'",
        ],
        files={"both.pem": authority.issue_cert(HOST).private_key_and_cert_chain_pem.bytes()},
        settings=["ssl=on", "ssl_cert_file=both.pem", "ssl_key_file=both.pem"],
    ) as server:
        place = f"{HOST}:{server.port}/postgres"
        assert (ask(server.url).state, ask(server.url).message) == ("up", "PostgreSQL answers")
        for user in ("scram", "old", "clear"):
            for password in ("p%40ss%2Fw%C3%B6rd%231", "p@ss/wörd#1"):
                result = ask(f"postgresql+asyncpg://{user}:{password}@{place}")
                assert (result.state, result.warning) == ("up", None), result
            refused = ask(f"postgres://{user}:hunter22@{place}?sslmode=disable")
            assert refused.state == "down" and "password authentication failed" in refused.message
        assert "asks for a password" in ask(f"postgres://scram@{place}").warning
        assert 'database "gone" does not exist' in ask(f"postgres://postgres@{HOST}:{server.port}/gone").message
        assert ask(f"{server.url}?sslmode=verify-full&sslrootcert=ca.pem").ok
        assert "certificate is refused" in ask(f"{server.url}?sslmode=verify-full").message
        assert not ask(f"redis://{HOST}:{server.port}").ok


def test_redis(ask):
    with redis_server() as server:
        assert (ask(server.url).state, ask(server.url).message) == ("up", "Redis answers")
        assert "asks for none" in ask(f"redis://:hunter22@{HOST}:{server.port}").warning
        assert not ask(f"postgres://{HOST}:{server.port}", max_latency=0.3).ok


def test_redis_with_a_password(ask):
    with redis_server(password="hunter22") as server:
        assert (ask(server.url).state, ask(server.url).warning) == ("up", None)
        assert ask(f"redis://default:hunter22@{HOST}:{server.port}").ok
        assert "asks for a password" in ask(f"redis://{HOST}:{server.port}").warning
        refused = ask(f"redis://:hunter23@{HOST}:{server.port}")
        assert refused.state == "down" and "WRONGPASS" in refused.message


def test_an_open_port_is_not_enough_for_a_known_protocol(ask):
    with silent_port() as port, web_server({}) as web:
        for scheme in ("redis", "postgres"):
            assert ask(f"{scheme}://{HOST}:{port}", max_latency=0.1).state == "down"
        assert ask(f"redis://{HOST}:{web.port}").message == "what answers is not Redis"
        assert ask(f"mysql://app:hunter22@{HOST}:{port}/app").message.endswith("(checked over TCP only)")
    with closed_port() as port:
        assert ask(f"mysql://{HOST}:{port}").message == "connection refused"


@pytest.mark.parametrize(
    "url", ["sqlite:///app.db", "sqlite:///{root}/app.db", "sqlite://{root}/app.db", "file:./app.db"]
)
def test_sqlite_is_read_without_leaving_files(ask, tmp_path, url):
    url = url.format(root=tmp_path)
    assert ask(url).message == "the SQLite file does not exist"
    with closing(sqlite3.connect(tmp_path / "app.db")) as database:
        database.executescript("PRAGMA journal_mode = WAL; CREATE TABLE t (x)")
        assert ask(url).ok
    assert ask(url).ok
    assert [path.name for path in tmp_path.glob("app.db*")] == ["app.db"]
    (tmp_path / "app.db").write_text("no database " * 100)
    assert ask(url).message == "SQLite says: file is not a database"


@pytest.mark.parametrize("url", ["", "hunter22", "postgres://app:hunter22", "what://app:hunter22@localhost"])
def test_a_variable_without_a_usable_url_is_named_and_never_quoted(ask, url):
    result = ask(url)
    assert result.state == "down" and "DB_URL" in result.message and "hunter22" not in result.message


@pytest.mark.parametrize(
    ("url", "parts"),
    [
        ("postgres://a:b@one:1,two:2/db", ("one", 1, "a", "b")),
        ("postgres://[::1]:5/db?user=a@b", ("::1", 5, "a@b", "")),
        ("postgres://db:5/x?user=a@b", ("db", 5, "a@b", "")),
        ("postgres://a@srv:b@db/x", ("db", None, "a@srv", "b")),
        ("postgres:///db?host=/run/pg", ("/run/pg", None, "", "")),
    ],
)
def test_urls_as_people_write_them(url, parts):
    address = read_address(url)
    assert (address.host, address.port, address.user, address.password) == parts
