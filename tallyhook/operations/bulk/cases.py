"""Admitting, dismissing and retrying all open cases of a kind, and retrying all notifications in a state."""

from collections.abc import Sequence
from functools import partial

from sqlalchemy import Connection

from tallyhook.operations import retrying
from tallyhook.operations.actions import admit as admitting
from tallyhook.operations.actions.engine.case_kinds import Action, kinds_that_offer
from tallyhook.operations.actions.engine.previews import revision_of
from tallyhook.operations.bulk.model import BulkAction, Criteria, Item
from tallyhook.operations.case_facts import read_cases
from tallyhook.operations.cases import admit_case, dismiss_case
from tallyhook.operations.messages import count_replayable
from tallyhook_shared.cases.actions import Actor
from tallyhook_shared.database.statements import IN_SCOPE, execute
from tallyhook_shared.domain.cases import Case
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Refused
from tallyhook_shared.notifications.refusals import Refusal, read_refusals
from tallyhook_shared.platform.callbacks import FUNDS_EVENTS, read_funds
from tallyhook_shared.platform.fields import parse_object
from tallyhook_shared.settings.model import Settings

_RETRIED_AT_ONCE = 200
_RETRY_EFFECT = "The work is queued again. Whatever now matches its order is booked, and what fails opens a new case."


def _open_cases(
    action: Action, connection: Connection, settings: Settings, scope: Scope, criteria: Criteria
) -> Sequence[int]:
    if criteria.kind not in (kinds := kinds_that_offer(action)):
        raise Refused("DOES_NOT_FIT", f"{action} fits only these kinds of case: {', '.join(kinds)}")
    select = f"""
        SELECT id FROM tallyhook.cases
        WHERE closed_at IS NULL AND kind = :kind AND {IN_SCOPE} ORDER BY id
    """
    return execute(connection, select, scope, kind=criteria.kind).scalars().all()


def _examine_cases(connection: Connection, settings: Settings, scope: Scope, ids: Sequence[int]) -> list[Item]:
    """Examine cases, each with the amount of its order. One has changed if its order has."""
    select = """
        SELECT c.id, o.currency, o.amount, o.version FROM tallyhook.cases AS c
        LEFT JOIN tallyhook.orders AS o USING (order_no, agent_code) WHERE c.id = ANY (:ids)
    """
    orders = {row.id: row for row in execute(connection, select, ids=list(ids))}
    return [
        _item(case, order.version)._replace(currency=order.currency, amount=order.amount)
        for case in read_cases(connection, ids)
        if (order := orders.get(case.id))
    ]


def _examine_retries(connection: Connection, settings: Settings, scope: Scope, ids: Sequence[int]) -> list[Item]:
    retryable = set(retrying.retryable_cases(connection, scope, ids))
    retryable -= {
        case.id
        for case in read_cases(connection, ids)
        if case.destination and not count_replayable(connection, settings, scope, retrying.messages_of(case))
    }
    return [
        item if item.why_not or item.id in retryable else item._replace(why_not="it has nothing that can be queued")
        for item in _examine_cases(connection, settings, scope, ids)
    ]


def _examine_refusals(connection: Connection, settings: Settings, scope: Scope, ids: Sequence[int]) -> list[Item]:
    """Examine refused callbacks, each with the amount that it states.

    Their orders are no part of the revision, since admitting one callback changes the order of the next.
    """
    cases = read_cases(connection, ids)
    refusals = {each.id: each for each in read_refusals(connection, [case.subject or 0 for case in cases])}
    items = []
    for case in cases:
        item = _item(case)
        if not item.why_not:
            try:
                item = _with_stated_amount(connection, settings, item, refusals.get(case.subject or 0))
            except Refused as refused:
                item = item._replace(why_not=refused.message)
        items.append(item)
    return items


def _with_stated_amount(connection: Connection, settings: Settings, item: Item, refusal: Refusal | None) -> Item:
    if refusal is None:
        return item._replace(why_not="its request has been pruned")
    scope, _ = admitting.examine(connection, settings, refusal)
    payload = parse_object(refusal.body)
    if payload["event"] not in FUNDS_EVENTS:
        return item
    try:
        _, report = read_funds(payload, scope.environment)
    except ValueError:  # a worker opens an invalid_payload case for it
        return item
    elsewhere = "" if scope == refusal.scope else f" in {scope.environment}"  # play money is not added to real money
    return item._replace(currency=report.currency and report.currency + elsewhere, amount=report.amount)


def _item(case: Case, *more: object) -> Item:
    why_not = f"it is closed: {case.resolution}" if case.closed_at else None
    return Item(case.id, f"case {case.id}", revision_of(None, case, *more), why_not=why_not)


def _admit(connection: Connection, settings: Settings, scope: Scope, items: Sequence[Item], by: Actor) -> None:
    for case in read_cases(connection, [item.id for item in items]):
        admit_case(connection, settings, case, by)


def _dismiss(connection: Connection, settings: Settings, scope: Scope, items: Sequence[Item], by: Actor) -> None:
    for case in read_cases(connection, [item.id for item in items]):
        dismiss_case(connection, case, by)


def _retry(connection: Connection, settings: Settings, scope: Scope, items: Sequence[Item], by: Actor) -> None:
    retrying.retry(connection, settings, read_cases(connection, [item.id for item in items]), by)


def _unapplied(connection: Connection, settings: Settings, scope: Scope, criteria: Criteria) -> Sequence[int]:
    if criteria.state is None:
        raise Refused("INVALID_REQUEST", "say which notifications to retry: the parked or the failed ones")
    return retrying.retryable_notifications(connection, scope, criteria.state)


def _examine_notifications(connection: Connection, settings: Settings, scope: Scope, ids: Sequence[int]) -> list[Item]:
    select = """
        SELECT n.id, key, state, note, o.currency, o.amount
        FROM tallyhook.notifications AS n JOIN tallyhook.outcomes AS t ON t.notification_id = n.id
        JOIN tallyhook.deliveries AS d ON d.notification_id = n.id AND d.id = n.id
        LEFT JOIN tallyhook.orders AS o USING (order_no, agent_code) WHERE n.id = ANY (:ids)
    """
    return [
        Item(
            row.id,
            row.key,
            revision_of(None, row.state, row.note),
            row.currency,
            row.amount,
            "it has been processed" if row.state == "processed" else None,
        )
        for row in execute(connection, select, ids=list(ids))
    ]


def _requeue(connection: Connection, settings: Settings, scope: Scope, items: Sequence[Item], by: Actor) -> None:
    retrying.requeue_notifications(connection, scope, [item.id for item in items], by)


ADMIT = BulkAction(
    verb="admit",
    noun="cases",
    done="Admitted",
    effect="Each callback is stored, and booked if it matches its order. Warnings go out, however late.",
    select=partial(_open_cases, "admit"),
    examine=_examine_refusals,
    apply=_admit,
)
DISMISS = BulkAction(
    verb="dismiss",
    noun="cases",
    done="Dismissed",
    effect="Each case closes, and stays shut while its cause lasts. No money moves, and any hold stays.",
    select=partial(_open_cases, "dismiss"),
    examine=_examine_cases,
    apply=_dismiss,
)
RETRY_CASES = BulkAction(
    verb="retry",
    noun="cases",
    done="Queued again",
    effect=_RETRY_EFFECT,
    select=partial(_open_cases, "retry"),
    examine=_examine_retries,
    apply=_retry,
    batch=_RETRIED_AT_ONCE,
)
RETRY_NOTIFICATIONS = BulkAction(
    verb="retry",
    noun="notifications",
    done="Queued again",
    effect=_RETRY_EFFECT,
    select=_unapplied,
    examine=_examine_notifications,
    apply=_requeue,
    batch=_RETRIED_AT_ONCE,
)
