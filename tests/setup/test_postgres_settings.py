"""No setting of the server, the database or the role changes a result."""

import asyncio
import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta

import psycopg
import pytest

from tallyhook.local.processes import wait_until
from tallyhook_ingress.async_database import AsyncDatabase
from tallyhook_shared.database.migrate import migrate
from tallyhook_shared.database.statements import execute
from tallyhook_shared.database.transactions import snapshot
from tallyhook_shared.errors import Refused
from tests.harness import bodies, releases
from tests.harness.pooler import pooled

USER, WHY = "用户1\\'", "余额不足"
UNUSUAL = {
    "DateStyle": "German, DMY",
    "IntervalStyle": "iso_8601",
    "TimeZone": "Pacific/Kiritimati",
    "extra_float_digits": "-15",
    "bytea_output": "escape",
    "array_nulls": "off",
    "standard_conforming_strings": "off",
    "transform_null_equals": "on",
    "quote_all_identifiers": "on",
    "search_path": "nowhere",
    "client_encoding": "LATIN1",
    "client_min_messages": "error",
    "default_transaction_isolation": "serializable",
    "synchronous_commit": "off",
    "statement_timeout": "300ms",
    "lock_timeout": "1ms",
    "idle_in_transaction_session_timeout": "2s",
    "transaction_timeout": "2s",
}


@pytest.fixture
def admin(postgres):
    with psycopg.connect(postgres.url("postgres"), autocommit=True) as connection:
        yield connection


@pytest.fixture(params=["direct", "through PgBouncer"])
def unusual_site(request, admin, postgres, new_database, new_site, tmp_path):
    url = new_database(empty=True)
    with psycopg.connect(url, autocommit=True) as connection:  # as for a data warehouse: each table then needs a key
        connection.execute("CREATE PUBLICATION everything FOR ALL TABLES")
    for name, value in UNUSUAL.items():
        if admin.execute("SELECT current_setting(%s, true)", [name]).fetchone()[0] is not None:
            admin.execute(f"ALTER DATABASE {url.rpartition('/')[2]} SET {name} = '{value}'")
    if request.param == "direct":
        yield new_site(database_url=url)
    else:
        with pooled(url, postgres, tmp_path / "pgbouncer.log", pool_size=4) as pooler_url:
            yield new_site(database_url=pooler_url)


@pytest.fixture
def database_in(admin, postgres):
    def create(options):
        admin.execute(f"CREATE DATABASE encoded TEMPLATE template0 {options}")
        return postgres.url("encoded")

    yield create
    admin.execute("DROP DATABASE IF EXISTS encoded WITH (FORCE)")


def move_money(site, tallyhook):
    site.fund("100", USER)
    site.save("WD-1", user_id=USER)
    site.save("DEP-1", "IN", "40", user_id=USER)
    site.save("DEP-2", "IN", "10", user_id=USER, submit=True)
    failure = bodies.funds("DEP-1", "FAILED", direction="IN", amount="40", agentUserId=USER, failReason=WHY)
    paid = bodies.funds("WD-1", agentUserId=USER)
    site.deliver(paid, paid, failure, bodies.warning(1))

    assert site.balance(USER)[0] == "115.5"
    assert site.order("DEP-1")["status"] == "FAILED"
    assert WHY in json.dumps(site.order("DEP-1"), ensure_ascii=False)
    assert abs(datetime.fromisoformat(site.order("WD-1")["created_at"]) - datetime.now(UTC)) < timedelta(minutes=5)
    assert len(site.backend.messages("liquidation.warning")) == 1
    assert site.cases() == []
    for command in ("status", "ledger verify", "orders show WD-1", "notifications list", "messages list", "prune"):
        tallyhook(site, *command.split())


def test_money_moves_the_same_under_unusual_settings(unusual_site, tallyhook):
    migrate(unusual_site.database)
    move_money(unusual_site, tallyhook)

    values = "SELECT timestamptz '2026-03-04 05:06Z', interval '1 day 2 s', 1234.5678::float8, '{NULL}'::text[]"
    for transaction in (unusual_site.database.transaction(), snapshot(unusual_site.database)):
        with transaction as connection:
            row = execute(connection, f"{values}, pg_sleep(0.4)").one()
        assert row[:4] == (datetime(2026, 3, 4, 5, 6, tzinfo=UTC), timedelta(1, 2), 1234.5678, [None])


def test_a_callback_that_waits_for_its_twin_at_another_replica_is_a_duplicate(unusual_site, new_site):
    replicas, body = [unusual_site, new_site(database_url=unusual_site.database_url)], bodies.funds("WD-1")
    migrate(unusual_site.database)

    with ThreadPoolExecutor() as pool:
        with unusual_site.database.transaction() as connection:
            execute(connection, "LOCK tallyhook.deliveries")  # which the first writes after it has taken the identity
            answers = [pool.submit(replica.send, body) for replica in replicas]
            waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted"
            wait_until(lambda: execute(connection, waiting).scalar() == 2, "both copies to wait")
            execute(connection, "SELECT pg_sleep(0.4)")  # past the database's time limit for a statement
        assert sorted(answer.result().json()["result"] for answer in answers) == ["DUPLICATE", "RECEIVED"]


def test_a_failed_statement_leaves_the_ingress_a_usable_connection(unusual_site):
    async def fail_and_go_on():
        database = AsyncDatabase(unusual_site.database_url)
        try:
            with pytest.raises(psycopg.errors.DivisionByZero):
                await database.fetch("SELECT 1 / 0")
            return await database.fetch("SHOW transaction_isolation")
        finally:
            await database.close()

    migrate(unusual_site.database)
    assert asyncio.run(fail_and_go_on()) == "read committed"


@pytest.mark.parametrize(
    "options", ["ENCODING SQL_ASCII", "ENCODING UTF8 LOCALE_PROVIDER icu ICU_LOCALE 'tr-u-kn-true-ka-shifted'"]
)
def test_money_moves_the_same_in_another_encoding_or_collation(database_in, new_site, tallyhook, doctor, options):
    site = new_site(database_url=database_in(options))
    migrate(site.database)
    move_money(site, tallyhook)
    assert doctor(site, "access") == ["ok: The role may use every table."]


def test_a_first_migration_refuses_an_encoding_that_lacks_characters(database_in, new_site):
    site = new_site(database_url=database_in("ENCODING LATIN1"))
    with pytest.raises(Refused, match="the database is in LATIN1, which cannot store"):
        migrate(site.database)
    assert site.sql("SELECT to_regnamespace('tallyhook')") == [(None,)]


def test_such_a_database_of_the_first_release_is_upgraded_and_reported(database_in, new_site, doctor):
    site = new_site(database_url=database_in("ENCODING LATIN1"))
    assert site.run("migrate", env=releases.FIRST.environment()).returncode == 0

    assert migrate(site.database)[0] == 4

    site.save("WD-1", user_id="José")
    site.deliver(bodies.funds("WD-1", agentUserId="José"))
    assert site.balance("José") == ("25.5", "0")
    refusal = site.api("GET", f"/users/{USER}/balances")
    assert (refusal.status_code, "not in UTF8" in refusal.json()["message"]) == (422, True)
    assert doctor(site, "access")[0].startswith("problem: The database is in LATIN1")


def test_triggers_that_are_switched_off_are_reported(new_site, new_database, doctor):
    site = new_site(database_url=f"{new_database()}?options=-csession_replication_role%3Dreplica")
    assert doctor(site, "access")[0].startswith("problem: session_replication_role is replica")


def test_a_connection_that_is_in_use_when_its_database_is_closed_is_closed_after_its_transaction(site):
    with site.database.transaction() as connection:
        in_use = connection.connection.driver_connection
        site.database.close()
        assert not in_use.closed
    assert in_use.closed
