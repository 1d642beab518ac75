"""Orders and reversals on their way into the table: the request, its draft, and the insert."""

from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.database.statements import as_json, execute, rows_as, rows_of
from tallyhook_shared.domain.orders import Direction, Order, OrderName
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Busy, Refused
from tallyhook_shared.orders import store

# A draft is an order that is not inserted yet, with these in place of what the database gives it.
DRAFT_ID = 0
_DRAFT_TIME = datetime.min.replace(tzinfo=UTC)

_GIVEN = (
    *("agent_code", "environment", "order_no", "user_id", "direction", "currency", "amount", "transfer_all", "submit"),
    *("original_id", "reason", "saved_by", "metadata"),
)
# The ids follow the requests' order. The rows go in sorted, so that two replicas cannot deadlock over their numbers.
_INSERT = f"""
    INSERT INTO tallyhook.orders (id, version, {", ".join(_GIVEN)})
    SELECT * FROM (SELECT nextval('tallyhook.ids'), (SELECT tallyhook.first_version()), {", ".join(_GIVEN)}
                   FROM {rows_of("tallyhook.orders")}) AS numbered
    ORDER BY order_no, agent_code
    ON CONFLICT (order_no, agent_code) DO NOTHING RETURNING agent_code, order_no, id, version, created_at, metadata
"""


class Overtaken(Busy):
    """Another transaction has saved one of the batch's orders meanwhile. A new attempt finds it."""

    def __init__(self) -> None:
        super().__init__("the database is busy: the same order was being saved")


class OrderRequest(NamedTuple):
    order_no: str
    user_id: str
    direction: Direction
    currency: str
    amount: Decimal | None  # None for a transfer-all
    submit: bool
    metadata: Mapping[str, str] | None = None
    saved_by: str | None = None

    def draft(self, scope: Scope) -> Order:
        return Order(
            id=DRAFT_ID,
            agent_code=scope.agent_code,
            environment=scope.environment,
            order_no=self.order_no,
            user_id=self.user_id,
            direction=self.direction,
            currency=self.currency,
            amount=self.amount,
            transfer_all=self.amount is None,
            submit=self.submit,
            created_at=_DRAFT_TIME,
            saved_by=self.saved_by,
            metadata=self.metadata or None,
        )

    def require_repeat_of(self, order: Order, scope: Scope) -> None:
        fields = {**scope._asdict(), **self._asdict(), "transfer_all": self.amount is None, "original_id": None}
        if self.amount is None:
            del fields["amount"]  # the platform may have stated it since
        _require_same(order, fields)


class ReversalRequest(NamedTuple):
    order_no: str
    original_order_no: str
    reason: str
    submit: bool
    metadata: Mapping[str, str] | None = None
    saved_by: str | None = None

    def draft(self, original: Order) -> Order:
        copied = original.user_id, original.direction, original.currency, original.amount
        order = OrderRequest(self.order_no, *copied, self.submit, self.metadata, self.saved_by).draft(original.scope)
        return order._replace(original_id=original.id, reason=self.reason)

    def require_repeat_of(self, order: Order, scope: Scope, original: Order | None) -> None:
        fields = {**scope._asdict(), "reason": self.reason, "submit": self.submit}
        _require_same(order, {**fields, "original_id": original.id if original else DRAFT_ID})


def find_all(connection: Connection, names: Collection[OrderName]) -> dict[OrderName, Order]:
    if not names:
        return {}
    rows = execute(
        connection,
        f"""
        SELECT found.* FROM jsonb_array_elements(:names) AS name,
             LATERAL ({store.SELECT} WHERE order_no = name ->> 1 AND agent_code = name ->> 0 LIMIT 1) AS found
        """,
        names=as_json([tuple(name) for name in names]),
    )
    return {order.name: order for order in rows_as(Order, rows)}


def insert(connection: Connection, drafts: Sequence[Order]) -> dict[OrderName, Order]:
    """Insert the drafts, and return them as stored. Raises Overtaken, and then the transaction must roll back."""
    if not drafts:
        return {}
    given = [{name: value for name in _GIVEN if (value := getattr(draft, name)) is not None} for draft in drafts]
    rows = execute(connection, _INSERT, rows=as_json(given)).all()
    if len(rows) < len(drafts):
        raise Overtaken
    orders = {draft.name: draft for draft in drafts}
    for agent_code, order_no, id, version, created_at, metadata in rows:
        name = OrderName(agent_code, order_no)
        orders[name] = orders[name]._replace(id=id, version=version, created_at=created_at, metadata=metadata)
    return orders


def _require_same(order: Order, fields: Mapping[str, object]) -> None:
    """Raises Refused unless the order has these fields. A repeat may have other metadata, and another token."""
    if order.environment != fields["environment"]:  # saying more would let its fields be guessed one by one
        raise Refused("CONFLICT", f"the number {order.order_no} is taken")
    compared = (name for name in fields if name not in ("metadata", "saved_by"))
    if differing := [name for name in compared if getattr(order, name) != fields[name]]:
        listed = ", ".join(differing).replace("original_id", "original_order_no")
        raise Refused("CONFLICT", f"the number {order.order_no} is taken by an order with another {listed}")
