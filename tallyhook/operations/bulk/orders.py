"""Cancelling, resending or failing all the undecided orders that qualify."""

from collections.abc import Callable, Sequence
from datetime import datetime
from functools import partial

from sqlalchemy import Connection

from tallyhook.operations.actions.engine.previews import families_of, revision_of
from tallyhook.operations.bulk.model import BulkAction, Criteria, Item
from tallyhook.operations.orders import Verdict, cancel_order, resend_order, settle_order
from tallyhook_shared.cases.actions import Actor
from tallyhook_shared.database.statements import IN_SCOPE, execute
from tallyhook_shared.database.transactions import transaction_time
from tallyhook_shared.domain.orders import Order
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.domain.submission import (
    History,
    sending_ends_at,
    why_not_cancellable,
    why_not_resendable,
    why_overdue,
)
from tallyhook_shared.errors import Refused
from tallyhook_shared.orders import calls, store
from tallyhook_shared.orders.follow_up import call_now
from tallyhook_shared.settings.model import Settings

_Rule = Callable[[Order, History, datetime], str | None]  # says why an order does not qualify


def _why_not_cancel(order: Order, history: History, now: datetime) -> str | None:
    return why_not_cancellable(order, history)


def _why_not_resend(order: Order, history: History, now: datetime) -> str | None:
    if history.restored and not order.is_final:
        return "it was undecided in a restored backup and may have been cancelled since, so resend it by its number"
    return why_not_resendable(order, history) or _why_too_early(order, history, now)


def _why_not_fail(order: Order, history: History, now: datetime) -> str | None:
    if order.is_final:
        return f"it is already {order.status}"
    if not why_overdue(order, history, now):
        return "it is not overdue"
    if not history.is_missing:
        return "its last query did not show it to be missing"
    return _why_too_early(order, history, now)


def _why_too_early(order: Order, history: History, now: datetime) -> str | None:
    return "its time for sending has not ended" if order.submit and now < sending_ends_at(order, history) else None


def _undecided(connection: Connection, settings: Settings, scope: Scope, criteria: Criteria) -> Sequence[int]:
    select = f"""
        SELECT id FROM tallyhook.orders
        WHERE status IN ('PENDING', 'DEAD') AND {IN_SCOPE}
          AND user_id = coalesce(:user_id, user_id)
          AND created_at >= coalesce(:since, created_at) AND created_at < coalesce(:until, timestamptz 'infinity')
        ORDER BY id
    """
    return execute(connection, select, scope, **criteria._asdict()).scalars().all()


def _examine(rule: _Rule, connection: Connection, settings: Settings, scope: Scope, ids: Sequence[int]) -> list[Item]:
    histories, now = calls.histories(connection, ids), transaction_time(connection)
    items = []
    for family in families_of(connection, store.by_id(connection, ids).values()):
        order = family.order
        why_not = rule(order, histories[order.id], now)
        items.append(Item(order.id, order.order_no, revision_of(family), order.currency, order.amount, why_not))
    return items


def _cancel(connection: Connection, settings: Settings, scope: Scope, items: Sequence[Item], by: Actor) -> None:
    for item in items:
        cancel_order(connection, settings, scope, item.name, by)


def _resend(connection: Connection, settings: Settings, scope: Scope, items: Sequence[Item], by: Actor) -> None:
    for item in items:
        resend_order(connection, settings, scope, item.name, by)


def _fail(connection: Connection, settings: Settings, scope: Scope, items: Sequence[Item], by: Actor) -> None:
    """Settle as FAILED. A settle overrides anything, so the rule is checked again once no answer can be recorded."""
    ids = [item.id for item in items]
    call_now(connection, store.by_id(connection, ids).values())
    for item in _examine(_why_not_fail, connection, settings, scope, ids):
        if item.why_not:
            raise Refused("STALE", item.why_not)
    for item in items:
        settle_order(connection, settings, scope, item.name, Verdict("FAILED"), by, item.revision)


CANCEL = BulkAction(
    verb="cancel",
    noun="orders",
    done="Cancelled",
    effect="Each order fails, is never sent, and has any hold released.",
    select=_undecided,
    examine=partial(_examine, _why_not_cancel),
    apply=_cancel,
)
RESEND = BulkAction(
    verb="resend",
    noun="orders",
    done="Queued for sending",
    effect="Each order is sent again for up to 10 minutes, with the same number and fields, so none can run twice.",
    select=_undecided,
    examine=partial(_examine, _why_not_resend),
    apply=_resend,
)
SETTLE = BulkAction(
    verb="settle as FAILED",
    noun="orders",
    done="Settled as FAILED",
    effect="Each order fails and has any hold released. If one runs after all, the books are wrong and a case opens.",
    select=_undecided,
    examine=partial(_examine, _why_not_fail),
    apply=_fail,
    is_settlement=True,
)
