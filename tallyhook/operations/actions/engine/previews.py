"""Previews of what an action would change. Each is worked out by the rules that will then make the change."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from decimal import Decimal
from hashlib import sha256
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.database.statements import as_array, execute, rows_as
from tallyhook_shared.domain.amounts import EXACT, ZERO, format_amount
from tallyhook_shared.domain.orders import Order, OrderName, Status
from tallyhook_shared.domain.rules import decide, position
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Refused
from tallyhook_shared.ledger.statements import Balance, balances
from tallyhook_shared.orders import store
from tallyhook_shared.platform.callbacks import FUNDS_EVENTS, WARNING_EVENTS, read_funds
from tallyhook_shared.platform.fields import parse_object


class Change(NamedTuple):
    """The effect of an action on one order."""

    order_no: str
    user_id: str
    currency: str
    status_before: Status
    status_after: Status
    available: Decimal  # what the user's balance gains
    held: Decimal


class Preview(NamedTuple):
    """What an operator is shown before acting."""

    summary: str
    changes: Sequence[Change] = ()
    balance_before: Balance | None = None  # both set if money moves
    balance_after: Balance | None = None
    warnings: Sequence[str] = ()
    revision: str = ""  # to be given to the action, which is refused if things have changed since
    needs_approval: str | None = None  # why this settle can only be proposed

    @property
    def moving(self) -> Change | None:
        """The change that moves money. A reversal has no position of its own, so there is at most one."""
        return next((change for change in self.changes if change.available or change.held), None)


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


def find_family(connection: Connection, name: OrderName) -> Family | None:
    order = store.find(connection, name)
    return families_of(connection, [order])[0] if order else None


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


def revision_of(family: Family | None, *more: object) -> str:
    """Make a short digest that changes when one of the orders, or any of `more`, does."""
    orders = family and [(o.id, o.version, o.platform_order_id, o.resent_at) for o in family.members.values()]
    return sha256(repr((orders, more)).encode()).hexdigest()[:16]


def require_revision(shown: str, current: str) -> None:
    if shown != current:
        raise Refused("STALE", "this has changed since it was shown, so nothing was done: look at it again")


def preview_changes(connection: Connection, family: Family, changed: Sequence[Order], summary: str) -> Preview:
    changes = []
    for after in changed:
        before = family.members[after.id]
        if after.version != before.version:
            moved = position(after).minus(position(before))
            changes.append(Change(after.order_no, after.user_id, after.currency, before.status, after.status, *moved))
    if (moving := Preview(summary, changes).moving) is None:
        return Preview(f"{summary} No money moves.", changes)
    found = {each.currency: each for each in balances(connection, family.order.scope, moving.user_id)}
    old = found.get(moving.currency, Balance(moving.currency, ZERO, ZERO))
    new = Balance(old.currency, EXACT.add(old.available, moving.available), EXACT.add(old.held, moving.held))
    overdrawn = moving.available < 0 and new.available < 0
    warnings = [f"The available balance goes below zero, to {format_amount(new.available)}."] if overdrawn else []
    return Preview(summary, changes, old, new, warnings)


def preview_callback(connection: Connection, scope: Scope, body: bytes) -> Preview:
    """Show what a worker would make of this stored body, if its order stays as it is now."""
    payload = parse_object(body)
    if payload["event"] in WARNING_EVENTS:
        return Preview("The warning goes to its destinations, however late, if it is valid. No money moves.")
    if payload["event"] not in FUNDS_EVENTS:
        return Preview("The event is not known, so it opens a case. No money moves.")
    try:
        order_no, report = read_funds(payload, scope.environment)
    except ValueError as error:
        return Preview(f"The body cannot be used ({error}), so it opens a case. No money moves.")
    family = find_family(connection, OrderName(scope.agent_code, order_no))
    if family is None:
        return Preview(f"No order {order_no} is saved. No money moves unless it gets saved.")
    if family.order.is_funding:
        return Preview(f"The Funding order {order_no} is queried, and the platform's answer is booked.")
    decision = decide(family.order, report, family.partner)
    summary = f"The callback says that {order_no} is {report.status}."
    if decision.finding:
        summary += f" It is a case of the kind {decision.finding}."
    return preview_changes(connection, family, decision.changed, summary)
