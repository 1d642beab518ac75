"""What an operator does to an order: query it, resend it, cancel it, or settle it by decision."""

from collections.abc import Iterator
from decimal import Decimal
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from tallyhook.operations.actions.engine.previews import (
    Family,
    Preview,
    find_family,
    preview_changes,
    require_revision,
    revision_of,
)
from tallyhook.operations.closing import close_settled
from tallyhook_shared.cases.actions import Actor, record_action
from tallyhook_shared.cases.store import cases_about
from tallyhook_shared.domain.amounts import format_amount, parse_amount
from tallyhook_shared.domain.cases import Case
from tallyhook_shared.domain.confirmation import LATE_RUN
from tallyhook_shared.domain.orders import MOVED_MONEY, Order, OrderName, Report
from tallyhook_shared.domain.rules import decide
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.domain.submission import CANCELLED, History, is_cancelled, why_not_cancellable, why_not_resendable
from tallyhook_shared.errors import Refused
from tallyhook_shared.orders import calls
from tallyhook_shared.orders.books import Books
from tallyhook_shared.orders.follow_up import call_now, confirmation_task
from tallyhook_shared.queue import tasks
from tallyhook_shared.settings.model import Settings
from tallyhook_shared.text import is_name

FinalStatus = Literal["SUCCESS", "FAILED", "REVERSED"]
FINAL_STATUSES: tuple[FinalStatus, ...] = ("SUCCESS", "FAILED", "REVERSED")
QUERY_PREVIEW = Preview("The platform is asked now, and its answer is booked by the usual rules.")


class Verdict(NamedTuple):
    status: FinalStatus
    amount: Decimal | None = None  # what a transfer-all moved


def read_verdict(status: str, amount: str | None = None) -> Verdict:
    """Read a verdict from what an operator typed. Raises Refused."""
    final = next((each for each in FINAL_STATUSES if each == status.strip().upper()), None)
    if final is None:
        raise Refused("INVALID_STATUS", f"the status must be one of: {', '.join(FINAL_STATUSES)}")
    try:
        return Verdict(final, parse_amount(amount.strip()) if amount else None)
    except ValueError as error:
        raise Refused("INVALID_AMOUNT", f"the amount {error}") from None


def require_family(connection: Connection, scope: Scope, order_no: str) -> Family:
    family = find_family(connection, OrderName(scope.agent_code, order_no)) if is_name(order_no) else None
    if family is None or family.order.environment != scope.environment:
        raise Refused("NOT_FOUND", f"there is no {scope.environment} order {order_no}")
    return family


def query_order(connection: Connection, scope: Scope, order_no: str, by: Actor, case_id: int | None = None) -> str:
    call_now(connection, [require_family(connection, scope, order_no).order])
    done = f"A query for {order_no} is queued. Its answer will show in the timeline."
    record_action(connection, scope, by, "query", done, case_id=case_id, order_no=order_no)
    return done


def resend_order(
    connection: Connection, settings: Settings, scope: Scope, order_no: str, by: Actor, case_id: int | None = None
) -> str:
    """Give an order that the platform does not have another 10 minutes for sending. Raises Refused."""
    books, order = _lock(connection, settings, scope, order_no)
    if why_not := why_not_resendable(order, _history(connection, order)):
        raise Refused("NOT_RESENDABLE", f"{order_no} cannot be resent: {why_not}")
    books.change(order._replace(resent_at=books.now))
    books.write()
    done = f"{order_no} is sent again for up to 10 minutes, with the same number and fields."
    record_action(connection, scope, by, "resend", done, case_id=case_id, order_no=order_no)
    return done


def cancel_order(connection: Connection, settings: Settings, scope: Scope, order_no: str, by: Actor) -> Order:
    """Fail an order that no send can have placed, and return it. A repeat changes nothing. Raises Refused."""
    order = require_family(connection, scope, order_no).order
    if not order.is_final:
        books, order = _lock(connection, settings, scope, order_no)
    if is_cancelled(order, history := _history(connection, order)):
        return order
    if why_not := why_not_cancellable(order, history):
        raise Refused("NOT_CANCELLABLE", f"{order_no} cannot be cancelled: {why_not}")
    books.presume_failed(order.name, CANCELLED)
    books.write()
    tasks.add(connection, [confirmation_task(order, LATE_RUN.total_seconds())])
    record_action(connection, scope, by, "cancel", f"{order_no} is cancelled before any send.", order_no=order_no)
    return books[order.name]


def settleable_as(family: Family) -> list[FinalStatus]:
    return [status for status in FINAL_STATUSES if not _why_not(family, status)]


def preview_settlement(connection: Connection, scope: Scope, order_no: str, verdict: Verdict) -> Preview:
    """Raises Refused if the order cannot be settled this way."""
    family = require_family(connection, scope, order_no)
    order = family.order
    if why_not := _why_not(family, verdict.status) or _why_not_this_amount(family, verdict):
        raise Refused("NOT_SETTLEABLE", f"{order_no} cannot be settled as {verdict.status}: {why_not}")
    changed = decide(order, Report(verdict.status, amount=verdict.amount), family.partner, override=True).changed
    preview = preview_changes(connection, family, changed, f"{order_no} goes from {order.status} to {verdict.status}.")
    if not preview.changes:
        raise Refused("NOT_SETTLEABLE", f"{order_no} is already {order.status}, with the same effect on the wallet")
    warnings = [*preview.warnings, *_doubts(connection, order, verdict.status)]
    return preview._replace(warnings=warnings, revision=revision_of(family))


def settle_order(
    connection: Connection,
    settings: Settings,
    scope: Scope,
    order_no: str,
    verdict: Verdict,
    by: Actor,
    revision: str,
    case: Case | None = None,
) -> str:
    """Book an operator's decision. `revision` is the preview's, so what is booked is what was shown."""
    books, order = _lock(connection, settings, scope, order_no)
    require_revision(revision, revision_of(require_family(connection, scope, order_no)))
    preview = preview_settlement(connection, scope, order_no, verdict)
    if not order.is_final and _history(connection, order).send_in_flight:
        raise Refused("IN_FLIGHT", f"a send of {order_no} is under way: try again in 30 seconds")

    decided = books.settle(order.name, Report(verdict.status, amount=verdict.amount))
    books.write()
    tasks.add(connection, [confirmation_task(each) for each in decided])
    resolution = f"settled as {verdict.status} by {by.operator}: {by.reason}"
    for each in decided:
        close_settled(connection, each, resolution, case if each.id == order.id else None)
    done = " ".join(
        f"{change.order_no} went from {change.status_before} to {change.status_after}: "
        f"available {format_amount(change.available)}, held {format_amount(change.held)} {change.currency}."
        for change in preview.changes
    )
    for change in preview.changes:
        case_id = case.id if case and change.order_no == order_no else None
        record_action(connection, scope, by, "settle", done, case_id=case_id, order_no=change.order_no)
    return done


def _lock(connection: Connection, settings: Settings, scope: Scope, order_no: str) -> tuple[Books, Order]:
    """Lock the order's task and then the order, so that no send is recorded until this transaction ends."""
    family = require_family(connection, scope, order_no)
    call_now(connection, filter(None, (family.order, family.partner)))
    books = Books(connection, settings, [family.order.name])
    return books, books[family.order.name]


def _history(connection: Connection, order: Order) -> History:
    return calls.histories(connection, [order.id])[order.id]


def _why_not(family: Family, status: FinalStatus) -> str | None:
    """The reason against an override, which must leave an original and its reversals telling one story."""
    order, original = family.order, family.original
    if status == order.status and not (order.transfer_all and status == "SUCCESS"):
        return "that is its status already"
    if status == "REVERSED" and (order.is_reversal or order.is_funding):
        return "only a Contract order can be reversed"
    other = next((each for each in family.reversals if each.status != "FAILED" and each.id != order.id), None)
    if other and (order.is_reversal or status != "REVERSED"):
        return f"the reversal {other.order_no} is {other.status}, so settle that one"
    if order.is_reversal and status == "SUCCESS" and original.status == "FAILED":
        return f"its original, {original.order_no}, is FAILED"
    return None


def _why_not_this_amount(family: Family, verdict: Verdict) -> str | None:
    order = family.order
    if not order.transfer_all or verdict.status == "FAILED":
        return None if verdict.amount is None else "an amount is only for a transfer-all that ran"
    if verdict.amount is None and order.amount is None:
        return "it is a transfer-all, so give the amount that the platform moved"
    return None


def _doubts(connection: Connection, order: Order, status: FinalStatus) -> Iterator[str]:
    """What is known here that speaks against the decision."""
    history = _history(connection, order)
    if order.is_final:
        yield f"This overrides a result that is final: {order.status}."
    if order.status == "REVERSED" and status == "SUCCESS":
        yield "If the platform still says REVERSED, the next query or audit books that again."
    if status == "FAILED":
        if not order.is_final and (not order.submit or history.may_have_run):
            yield "A send may have reached the platform. If it ran or still runs, the books will be wrong."
        return
    if order.submit and order.status not in MOVED_MONEY and not history.may_have_run:
        yield "No send of this order can have run, and none is made once it is settled."
    elif history.last_query == "not_found":
        yield "The last query did not find this order at the platform."
    elif not order.is_final:
        yield "No result of the platform's is booked for this order. If it did not run, the books will be wrong."
    mismatches = (each for each in cases_about(connection, order.id) if each.kind == "mismatch")
    listed = {"{field} {reported}, not {saved}".format(**d): None for each in mismatches for d in each.differences}
    if listed:
        yield f"The platform reported {'; '.join(listed)}. This books the order as it was saved."
