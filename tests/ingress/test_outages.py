"""When Postgres or Redis fails, the answer is true and in time, and work resumes with no restart."""

import errno
import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import psycopg
import pytest

from tallyhook.local.postgres import Postgres
from tallyhook.local.processes import wait_until
from tallyhook_ingress import limits
from tallyhook_shared.database.migrate import migrate
from tallyhook_shared.database.transactions import Database
from tallyhook_shared.queue import wakeups
from tests.harness.bodies import funds
from tests.harness.proxy import Proxy
from tests.harness.wire import DUPLICATE, FAILED, RECEIVED, UNSIGNED, count, row

WAITING_FOR_STANDBY = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'SyncRep'"


def create_schema(url):
    with closing(Database(url)) as database:
        migrate(database)
    return url


def probe(site, name):
    return site.http.get(f"{site.ingress_url}/{name}")


def wait_for_recovery(site, body):
    wait_until(lambda: site.send(body).is_success, "a callback to be stored")
    wait_until(lambda: probe(site, "readyz").is_success, "the ingress to be ready")


@pytest.fixture(scope="module")
def own_postgres(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("own")) as server:
        create_schema(server.url())
        yield server


def test_without_postgres_the_answer_is_503_until_it_is_back(new_site, own_postgres):
    own_postgres.stop()
    site = new_site(database_url=own_postgres.url())
    for order_no in "started-first", "after-a-crash":
        assert row(site.send(funds(order_no))) == FAILED
        assert row(site.send(funds(order_no), secret="guess")) == UNSIGNED
        assert probe(site, "healthz").status_code == 200
        wait_until(lambda: probe(site, "readyz").status_code == 503, "the ingress not to be ready")
        assert str(own_postgres.port) not in probe(site, "readyz").text
        own_postgres.start()
        assert row(site.send(funds(order_no))) == RECEIVED
        wait_for_recovery(site, funds(order_no))
        own_postgres.crash()
    own_postgres.start()
    assert row(site.send(funds("after-a-crash"))) == DUPLICATE  # over a connection that broke while it was idle


def test_a_commit_that_no_standby_confirmed_is_a_503_and_so_is_its_duplicate(new_site, own_postgres, monkeypatch):
    own_postgres.start()
    site = new_site(database_url=own_postgres.url() + "?options=-cclient_min_messages%3Derror")

    def require_standby(names):
        site.sql(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        site.sql("SELECT pg_reload_conf()")
        wait_until(lambda: site.sql("SHOW synchronous_standby_names") == [(names,)], "the reload")
        site.sql("CHECKPOINT")  # the checkpointer is the one that tells the backends

    require_standby("absent")
    with ThreadPoolExecutor() as pool:
        for deliveries in 1, 2:
            answer = pool.submit(site.send, funds("unconfirmed"))
            wait_until(lambda: site.sql(WAITING_FOR_STANDBY), "the commit to wait")
            site.sql(f"SELECT pg_cancel_backend(pid) FROM ({WAITING_FOR_STANDBY}) AS waiting")
            assert row(answer.result()) == FAILED
            stored = "SELECT 1 FROM tallyhook.deliveries d JOIN tallyhook.notifications n ON n.id = notification_id"
            assert len(site.sql(f"{stored} WHERE order_no = 'unconfirmed'")) == deliveries
    with monkeypatch.context() as patch:  # with nobody to cancel it, the ingress does, and leaves no backend waiting
        patch.setattr("tallyhook_ingress.async_database._STATEMENT_SECONDS", 0.2)
        assert row(site.send(funds("unconfirmed"))) == FAILED
        wait_until(lambda: not site.sql(WAITING_FOR_STANDBY), "the backend to be freed")
    require_standby("")
    assert row(site.send(funds("unconfirmed"))) == DUPLICATE


def test_every_deadline_is_under_4_seconds_and_the_routes_comes_first():
    assert limits.ROUTE_SECONDS < limits.REQUEST_SECONDS < 4


def test_the_503_for_a_locked_table_does_not_wait_for_the_statement(site, monkeypatch):
    wait_for_recovery(site, funds("before"))
    monkeypatch.setattr("tallyhook_ingress.async_database._STATEMENT_SECONDS", 300)
    with psycopg.connect(site.database_url) as holder, monkeypatch.context() as patch:
        patch.setattr(limits, "ROUTE_SECONDS", 0.2)
        holder.execute("LOCK tallyhook.notifications")
        assert [row(site.send(funds(order_no))) for order_no in "ABC"] == [FAILED] * 3
        wait_until(lambda: site.sql("SELECT FROM pg_locks WHERE NOT granted"), "the statement to be waiting still")
    wait_for_recovery(site, funds("A"))


def test_a_silent_network_gets_503_and_callbacks_are_stored_once_it_is_back(new_site, new_database, postgres):
    with Proxy(postgres.port) as proxy, ThreadPoolExecutor(16) as pool:
        cut_off, never_connected = sites = [
            new_site(database_url=new_database().replace(f":{postgres.port}/", f":{proxy.port}/")) for _ in range(2)
        ]
        wait_for_recovery(cut_off, funds("before"))
        proxy.silent = True
        answers = [pool.submit(site.send, funds(order_no)) for order_no in "ABC" for site in sites]
        answers.append(pool.submit(probe, never_connected, "readyz"))
        assert {row(answer.result()) for answer in answers} == {FAILED}
        proxy.silent = False
        for site in sites:
            wait_for_recovery(site, funds("A"))


def test_a_stalled_redis_delays_no_answer(new_site, redis, monkeypatch):
    for name in "socket_timeout", "socket_connect_timeout":  # so an answer that waited for Redis would never come
        monkeypatch.setitem(wakeups._TRANSPORT_OPTIONS, name, 300)
    with Proxy(redis.port, silent=True) as proxy:
        site = new_site(broker_url=f"redis://127.0.0.1:{proxy.port}/0")
        answers = [site.send(funds("first"))]
        wait_until(lambda: proxy.swallowed, "the wake-up to stall")
        answers += [site.send(funds(str(number))) for number in range(10)]
    assert {row(answer) for answer in answers} == {RECEIVED}


def test_a_missing_or_old_schema_is_named_and_takes_no_callback(new_site, new_database):
    missing, old = new_site(database_url=new_database(empty=True)), new_site()
    old.sql("UPDATE tallyhook.alembic_version SET version_num = '0001'")
    for site, version in (missing, 0), (old, 1):
        answer = probe(site, "readyz")
        assert row(answer) == FAILED
        assert f"at version {version} " in answer.text
        assert "tallyhook migrate" in answer.text
        assert row(site.send(funds("A"))) == FAILED
    create_schema(missing.database_url)
    old.sql("UPDATE tallyhook.alembic_version SET version_num = '9999'")  # a newer one is fine
    for site in missing, old:
        wait_for_recovery(site, funds("A"))


def test_a_server_that_cannot_write_is_left_for_one_that_can(site):
    database = site.database_url.rpartition("/")[2]
    with psycopg.connect(site.database_url, autocommit=True) as admin:
        admin.execute(f"ALTER DATABASE {database} SET default_transaction_read_only = on")
        assert (row(site.send(funds("A"))), row(probe(site, "readyz"))) == (FAILED, FAILED)
        admin.execute(f"ALTER DATABASE {database} RESET default_transaction_read_only")
    wait_for_recovery(site, funds("A"))


@pytest.fixture
def small_disk(tmp_path):
    disk = tmp_path / "disk"
    disk.mkdir()
    mount = ["mount", "-t", "tmpfs", "-o", "size=96m", "tmpfs", disk]
    if not shutil.which("mount") or subprocess.run(mount, capture_output=True).returncode:
        pytest.skip("a full disk needs a small tmpfs, and this user cannot mount one")
    yield disk
    subprocess.run(["umount", "--lazy", disk], check=True)


def test_a_full_disk_gets_503_and_work_resumes_when_there_is_room(new_site, small_disk):
    with Postgres(small_disk) as server:
        site = new_site(database_url=create_schema(server.url()))
        assert row(site.send(funds("before"))) == RECEIVED
        with pytest.raises(OSError, match=f"Errno {errno.ENOSPC}"):
            (small_disk / "ballast").write_bytes(bytes(96 * 1024 * 1024))
        answers = [row(site.send(funds(str(number)))) for number in range(30)]
        assert answers[-1] == FAILED
        assert set(answers) <= {RECEIVED, FAILED}
        (small_disk / "ballast").unlink()
        assert count(site, "notifications") == 1 + answers.count(RECEIVED)
        assert row(site.send(funds("29"))) == RECEIVED
