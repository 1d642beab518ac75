"""Orders as operators act on them: each with its original and its reversals."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.database.statements import IN_SCOPE, as_array, execute, rows_as
from tallyhook_shared.domain.orders import Order
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.orders import store


class Family(NamedTuple):
    """An order, with the others that a change to it can touch."""

    order: Order
    original: Order  # the order itself, unless it is a reversal
    reversals: Sequence[Order]

    @property
    def partner(self) -> Order | None:
        if self.order.is_reversal:
            return self.original
        return next((each for each in self.reversals if not each.is_final), None)

    @property
    def members(self) -> dict[int, Order]:
        return {each.id: each for each in (self.original, *self.reversals)}


def families_of(connection: Connection, orders: Collection[Order]) -> list[Family]:
    originals = store.by_id(connection, {order.original_id for order in orders if order.original_id})
    select = f"{store.SELECT} WHERE original_id = ANY (:ids) ORDER BY created_at, id"
    ids = as_array(order.original_id or order.id for order in orders)
    reversals: dict[int | None, list[Order]] = defaultdict(list)
    for reversal in rows_as(Order, execute(connection, select, ids=ids)):
        reversals[reversal.original_id].append(reversal)
    return [
        Family(order, originals.get(order.original_id or 0, order), reversals[order.original_id or order.id])
        for order in orders
    ]


def families_named(connection: Connection, agent_code: str, order_nos: Collection[str | None]) -> dict[str, Family]:
    """Find the saved ones of these order numbers, in either environment."""
    select = f"{store.SELECT} WHERE order_no = ANY (:order_nos) AND agent_code = :agent_code"
    found = execute(connection, select, agent_code=agent_code, order_nos=[each for each in order_nos if each])
    return {family.order.order_no: family for family in families_of(connection, rows_as(Order, found))}


def undecided_ids(
    connection: Connection, scope: Scope, user_id: str | None, since: datetime | None, until: datetime | None
) -> Sequence[int]:
    select = f"""
        SELECT id FROM tallyhook.orders
        WHERE status IN ('PENDING', 'DEAD') AND {IN_SCOPE} AND user_id = coalesce(:user_id, user_id)
          AND created_at >= coalesce(:since, created_at) AND created_at < coalesce(:until, timestamptz 'infinity')
        ORDER BY id
    """
    return execute(connection, select, scope, user_id=user_id, since=since, until=until).scalars().all()
