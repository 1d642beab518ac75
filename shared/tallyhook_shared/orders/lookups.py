"""What timelines and waiting requests read about orders."""

from collections.abc import Collection
from datetime import datetime
from typing import Any

from sqlalchemy import Connection

from tallyhook_shared.database.pages import read_newest
from tallyhook_shared.database.statements import as_array, execute, rows_as
from tallyhook_shared.domain.orders import Order, Status
from tallyhook_shared.orders import store

# As a subquery the ids are hidden from the planner, which would weigh each one and might then read the whole table.
_FINAL = """
    SELECT id FROM tallyhook.orders
    WHERE id = ANY (CAST((SELECT CAST(:ids AS bigint[])) AS bigint[])) AND status NOT IN ('PENDING', 'DEAD')
"""


def how_saved(connection: Connection, order: Order) -> tuple[Status | None, datetime]:
    """Read the status with which an order was imported, if it was, and when it was saved or imported."""
    select = "SELECT imported_status, coalesce(imported_at, created_at) FROM tallyhook.orders WHERE id = :id"
    status, at = execute(connection, select, id=order.id).one()
    return status, at


def reversals_of(connection: Connection, order: Order) -> list[Order]:
    select = f"{store.SELECT} WHERE original_id = :id ORDER BY created_at, id"
    return rows_as(Order, execute(connection, select, id=order.id))


def newest_calls(connection: Connection, order: Order) -> list[Any]:
    """Read an order's calls. When there are too many, the sends are kept first: they can have moved money."""
    return read_newest("tallyhook.calls", connection, "is_send DESC, id DESC", order_id=order.id)


def final_views(connection: Connection, ids: Collection[int], also: Collection[int]) -> dict[int, dict[str, Any]]:
    """Show, by id, those of the orders that are final, and those in `also` whatever their status."""
    final = execute(connection, _FINAL, ids=as_array(ids)).scalars()
    orders = store.by_id(connection, {*final, *also})
    return dict(zip(orders, store.views(connection, list(orders.values())), strict=True))
