"""Running SQL. A whole batch goes in as one JSON parameter, so it costs one round trip."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Any, cast

import orjson
import psycopg
from sqlalchemy import Connection, CursorResult, text

_parsed = lru_cache(maxsize=512)(text)


def execute(connection: Connection, statement: str, /, **parameters: object) -> CursorResult[*tuple[Any, ...]]:
    return connection.execute(_parsed(statement), parameters)


def driver_connection(connection: Connection) -> psycopg.Connection[Any]:
    return cast("psycopg.Connection[Any]", connection.connection.driver_connection)


def as_json(value: Sequence[object] | dict[str, Any]) -> str:
    """For `json_to_recordset`. A Decimal travels as a string, so it arrives exact."""
    return orjson.dumps(value, default=str).decode()


def as_array(ids: Iterable[int]) -> str:
    """For `= ANY`. The driver would adapt a list item by item, in Python."""
    return f"{{{','.join(map(str, ids))}}}"
