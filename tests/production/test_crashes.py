"""A callback whose booking crashes its backend, so that Postgres restarts as a whole each time."""

from contextlib import closing, suppress

import psycopg

from tallyhook.local.postgres import Postgres
from tallyhook.local.processes import wait_until
from tallyhook_shared.database.migrate import migrate
from tallyhook_shared.database.transactions import Database
from tallyhook_shared.errors import Unavailable
from tests.harness.booking import booked, on_entry_for, receive

CRASH = "EXECUTE format('COPY (SELECT) TO PROGRAM ''kill -9 %s''', pg_backend_pid())"


def test_a_callback_that_crashes_postgres_becomes_a_case_within_ten_crashes(new_site, tmp_path):
    with Postgres(tmp_path / "postgres") as postgres:
        with closing(Database(postgres.url())) as database:
            migrate(database)
        site = new_site(database_url=postgres.url())
        receive(site, "a", "b", "c")
        on_entry_for(site, "a", CRASH)

        def is_up():
            with suppress(psycopg.OperationalError):
                return site.sql("SELECT 1")

        crashes = 0
        while not site.sql("SELECT 1 FROM tallyhook.cases"):
            try:
                site.work("funds")
                site.pass_time(20)
            except Unavailable:
                crashes += 1
                assert crashes <= 10
                wait_until(is_up, "Postgres to recover")
        assert (booked(site), site.sql("SELECT kind, order_no FROM tallyhook.cases")) == (
            ["b", "c"],
            [("task_failed", "a")],
        )
        assert crashes > 2
