"""Merchants' handlers, good and bad. `act` does what the warning's user id names, after writing a row."""

import os
import signal
import sys
import time
from contextlib import suppress
from pathlib import Path

import psycopg
from sqlalchemy import text
from sqlalchemy.orm import Session

INSERT = "INSERT INTO public.seen VALUES ('extra')"


def raw(connection):
    return connection.connection.driver_connection


def swallowing(first):
    def go_on(connection):
        for step in (first, lambda c: raw(c).execute(INSERT), lambda c: raw(c).execute("END")):
            with suppress(Exception):
                step(connection)

    return go_on


def running(statement):
    return lambda connection: connection.exec_driver_sql(statement)


def use_savepoints_and_the_orm(connection):
    with suppress(Exception), connection.begin_nested():
        connection.exec_driver_sql("SELECT 1 / 0")
    connection.exec_driver_sql("SET CONSTRAINTS ALL IMMEDIATE; SELECT 'a; commit'")
    with Session(connection) as session:
        session.execute(text("SELECT 1"))
        session.commit()


def die_once(connection):
    marker = Path(os.environ["DIED_MARKER"])
    if not marker.exists():
        marker.touch()
        os.kill(os.getpid(), signal.SIGKILL)


def hang(connection):
    while True:
        with suppress(Exception):
            time.sleep(60)


FAULTS = {
    "raise": lambda c: {}["missing"],
    "exit": lambda c: sys.exit(0),
    "commit": lambda c: c.commit(),
    "rollback": lambda c: c.rollback(),
    "close": lambda c: c.close(),
    "raw commit": lambda c: raw(c).commit(),
    "raw rollback": lambda c: raw(c).rollback(),
    "raw close": lambda c: raw(c).close(),
    "text commit": running("COMMIT"),
    "text end": running("SET CONSTRAINTS ALL IMMEDIATE; END"),
    "text chain": running("END AND CHAIN"),
    "text rollback": running(f"/* undo */ rollback; {INSERT}"),
    "swallowed commit": swallowing(lambda c: c.commit()),
    "swallowed end": swallowing(running("END")),
    "swallowed error": swallowing(running("SELECT 1 / 0")),
    "own error": running("SELECT * FROM nowhere"),
    "own timeout": running("SET statement_timeout = 1; SELECT pg_sleep(5)"),
    "own other database": lambda c: (_ for _ in ()).throw(psycopg.OperationalError("connection refused")),
}
OTHERS = {
    "fine": lambda c: None,
    "careful": use_savepoints_and_the_orm,
    "set": running(
        "SET search_path = nowhere; SET synchronous_commit = off; SET DateStyle = German;"
        "SET default_transaction_read_only = on; SET ROLE pg_monitor"
    ),
    "hang": hang,
    "hang in a query": running("SELECT pg_sleep(60)"),
    "lose the connection": running("SELECT pg_terminate_backend(pg_backend_pid())"),
    "die once": die_once,
}


def act(message, connection):
    connection.execute(text("INSERT INTO seen VALUES (:user)"), {"user": message.data["user_id"]})
    (FAULTS | OTHERS)[message.data["user_id"]](connection)


async def asynchronous(message, connection):
    pass


def one_argument(message):
    pass
