import os

import psutil
import psycopg
import pytest
import redis

from tallyhook.local.postgres import Postgres
from tallyhook.local.processes import LocalError
from tallyhook.local.redis import Redis


def one(url, query):
    with psycopg.connect(url) as connection:
        return connection.execute(query).fetchone()[0]


@pytest.fixture(scope="module")
def postgres(tmp_path_factory):
    private = tmp_path_factory.mktemp("home")
    private.chmod(0o700)
    with Postgres(private / "my café" / "postgres", settings={"work_mem": "5MB"}, password="p@ss/word") as server:
        yield server


def test_postgres_is_durable_utf8_and_takes_settings(postgres):
    shown = [one(postgres.url(), f"SHOW {name}") for name in ("fsync", "server_encoding", "work_mem")]
    assert shown == ["on", "UTF8", "5MB"]


def test_postgres_runs_unprivileged_and_leaves_a_private_parent_private(postgres):
    assert 0 not in psutil.Process(postgres.pid).uids()
    assert postgres.folder.parent.parent.stat().st_mode & 0o777 == 0o700


def test_a_commit_survives_a_crash_that_leaves_no_process(postgres):
    url = postgres.url()
    with psycopg.connect(url) as connection:
        connection.execute("CREATE TABLE kept AS SELECT 'zürich' AS word")
    server = psutil.Process(postgres.pid)
    family = [server, *server.children()]
    postgres.crash()
    assert not [process for process in family if process.is_running()]
    postgres.start()
    assert one(url, "SELECT word FROM kept") == "zürich"
    assert "automatic recovery" in postgres.log.read_text()


def test_a_password_keeps_other_local_users_out(postgres, tmp_path):
    with pytest.raises(psycopg.OperationalError, match="password"):
        psycopg.connect(postgres.url(), password="wrong")
    with Redis(tmp_path, password="secret") as server:
        assert redis.Redis.from_url(server.url).ping()
        with pytest.raises(redis.AuthenticationError):
            redis.Redis("127.0.0.1", server.port, retry=None).ping()


def test_redis_comes_back_empty_on_the_same_port(tmp_path):
    with Redis(tmp_path) as server:
        url = server.url
        redis.Redis.from_url(url).set("wake-up", 1)
        server.crash()
        server.start()
        assert redis.Redis.from_url(url).dbsize() == 0
        pid = server.pid
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_another_server_on_the_port_is_not_mistaken_for_ours(tmp_path):
    with Redis(tmp_path / "first") as first, pytest.raises(LocalError, match="already in use"):
        Redis(tmp_path / "second", port=first.port).start()


@pytest.mark.parametrize("value", ["14", "latest"])
def test_an_unusable_postgres_version_is_named(tmp_path, monkeypatch, value):
    monkeypatch.setenv("TALLYHOOK_LOCAL_POSTGRES", value)
    with pytest.raises(LocalError, match="TALLYHOOK_LOCAL_POSTGRES must be a major version"):
        Postgres(tmp_path).start()
