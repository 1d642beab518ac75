"""The queries behind the metrics and the doctor. None grows with history."""

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.database.statements import execute

COUNT_TO = 100_000


class Writes(NamedTuple):
    inserted: int
    deleted: int


def count_failed_messages(connection: Connection) -> int:
    select = "SELECT count(*) FROM (SELECT FROM tallyhook.messages WHERE state = 'failed' LIMIT :limit) AS failed"
    return int(execute(connection, select, limit=COUNT_TO).scalar_one())


def writes(connection: Connection) -> dict[str, Writes]:
    """Read Postgres's own counts for each table. No writer pays for them, and they can be some seconds behind."""
    select = "SELECT relname, n_tup_ins, n_tup_del FROM pg_stat_user_tables WHERE schemaname = 'tallyhook'"
    return {row.relname: Writes(row.n_tup_ins, row.n_tup_del) for row in execute(connection, select)}


def server_settings(connection: Connection, names: Collection[str]) -> dict[str, str]:
    """Read settings as a session starts with them, before a transaction sets its own."""
    rows = execute(connection, "SELECT name, reset_val FROM pg_settings WHERE name = ANY (:names)", names=list(names))
    return {row.name: row.reset_val for row in rows}


def is_read_only(connection: Connection) -> bool:
    return bool(execute(connection, "SELECT current_setting('transaction_read_only') = 'on'").scalar_one())


def count_standbys(connection: Connection) -> int:
    return int(execute(connection, "SELECT count(*) FROM pg_stat_replication").scalar_one())


def clock(connection: Connection) -> float:
    return float(execute(connection, "SELECT date_part('epoch', clock_timestamp())").scalar_one())
