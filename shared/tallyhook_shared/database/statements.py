"""Running SQL. A whole batch goes in as one JSON parameter, so it costs one round trip."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from operator import itemgetter
from typing import Any, NamedTuple, TypeVar, cast

import orjson
import psycopg
from sqlalchemy import Connection, CursorResult, Row, text

Record = TypeVar("Record", bound=NamedTuple)

_parsed = lru_cache(maxsize=512)(text)


IN_SCOPE = "agent_code = :agent_code AND environment = :environment"


def execute(
    connection: Connection, statement: str, record: "NamedTuple | None" = None, /, **parameters: object
) -> CursorResult[*tuple[Any, ...]]:
    """Run a statement. The fields of `record`, such as a scope, are parameters too."""
    return connection.execute(_parsed(statement), record._asdict() | parameters if record else parameters)


def rows_of(table: str) -> str:
    """SQL for the JSON parameter `:rows` as rows of a table, which gives each field its column's type."""
    return f"json_populate_recordset(CAST(NULL AS {table}), :rows)"


def insert_rows(
    connection: Connection, table: str, rows: Sequence[Mapping[str, object]], then: str = ""
) -> Sequence[Row[*tuple[Any, ...]]]:
    """Insert rows that all have the same columns. `then` may sort them, handle conflicts and return rows."""
    if not rows:
        return []
    columns = ", ".join(rows[0])
    insert = f"INSERT INTO {table} ({columns}) SELECT {columns} FROM {rows_of(table)} {then}"
    result = execute(connection, insert, rows=as_json(rows))
    return result.all() if result.returns_rows else []


def update_rows(connection: Connection, table: str, rows: Sequence[Mapping[str, object]], *key: str) -> None:
    """Set the other columns of the rows that match on the `key` columns."""
    if rows:
        changes = ", ".join(f"{name} = new.{name}" for name in rows[0] if name not in key)
        match = " AND ".join(f"old.{name} = new.{name}" for name in key)
        update = f"UPDATE {table} AS old SET {changes} FROM {rows_of(table)} AS new WHERE {match}"
        execute(connection, update, rows=as_json(rows))


def rows_as(record: type[Record], result: CursorResult[*tuple[Any, ...]]) -> list[Record]:
    """Map rows to records by column name, so that reordering a query cannot swap two fields. Others are ignored."""
    pick = itemgetter(*map(list(result.keys()).index, record._fields))
    return [record._make(pick(row)) for row in result.all()]


def by_name(record: type[Record]) -> Callable[[Row[*tuple[Any, ...]]], Record]:
    """The function that maps one row to a record by column name, for a page or a stream."""
    return lambda row: record._make(map(row._mapping.__getitem__, record._fields))


def first_as(record: type[Record], result: CursorResult[*tuple[Any, ...]]) -> Record | None:
    return next(iter(rows_as(record, result)), None)


def driver_connection(connection: Connection) -> psycopg.Connection[Any]:
    return cast("psycopg.Connection[Any]", connection.connection.driver_connection)


def as_json(value: Sequence[object] | dict[str, Any]) -> str:
    """Encode a JSON parameter. A Decimal travels as a string, so it arrives exact."""
    return orjson.dumps(value, default=str).decode()


def as_array(ids: Iterable[int]) -> str:
    """Encode ids for `= ANY`. The driver would adapt a list item by item, in Python."""
    return f"{{{','.join(map(str, ids))}}}"
