"""Reading a user's balances and entries."""

from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.database.pages import Page, PageRequest, read_page
from tallyhook_shared.database.statements import IN_SCOPE, by_name, execute, rows_as
from tallyhook_shared.domain.orders import Direction
from tallyhook_shared.domain.scope import Scope


class Balance(NamedTuple):
    currency: str
    available: Decimal
    held: Decimal


class Entry(NamedTuple):
    id: int
    created_at: datetime
    user_id: str
    currency: str
    kind: str
    available: Decimal
    held: Decimal
    available_after: Decimal
    held_after: Decimal
    order_no: str | None
    order_version: int | None
    reference: str | None
    reason: str | None
    direction: Direction | None  # of its order


_SELECT_ENTRIES = """
    SELECT *, (SELECT order_no FROM tallyhook.orders AS o WHERE o.id = e.order_id),
           (SELECT direction FROM tallyhook.orders AS o WHERE o.id = e.order_id)
    FROM tallyhook.entries AS e
"""


def balances(connection: Connection, scope: Scope, user_id: str) -> list[Balance]:
    rows = execute(
        connection,
        f"""
        SELECT currency, available, held FROM tallyhook.balances
        WHERE user_id = :user_id AND {IN_SCOPE} ORDER BY currency
        """,
        scope,
        user_id=user_id,
    )
    return rows_as(Balance, rows)


def list_entries(
    connection: Connection,
    scope: Scope,
    page_request: PageRequest,
    *,
    user_id: str | None = None,
    order_id: int | None = None,
    reference: str | None = None,
    currency: str | None = None,
    direction: Direction | None = None,
    since: datetime | None = None,
    until: datetime | None = None,
) -> Page[Entry]:
    whose = {**scope._asdict(), "user_id": user_id, "order_id": order_id, "reference": reference}
    which = {"currency": currency, "direction": direction, "since": since, "until": until}
    return read_page(connection, _SELECT_ENTRIES, page_request, by_name(Entry), **whose, **which)
