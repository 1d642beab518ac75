"""When to send, when to ask, and when an order may be failed. Nothing here does I/O.

A timeout is not a failure: once a send may have run, only the platform or an operator can release the hold.
"""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from tallyhook_shared.domain.orders import Order

SEND_WINDOW = timedelta(minutes=10)
OVERDUE_AFTER = timedelta(hours=1)
CANCELLED = "cancelled"  # the fail_reason of a cancelled order

CallOutcome = Literal[
    "answered",  # the platform has the order, decided or not
    "not_found",
    "invalid",  # plainly refused, and would be again
    "denied",  # plainly refused for credentials or clock
    "throttled",  # plainly refused for rate
    "unsent",  # no connection was made, so no byte left
    "unknown",
]
PLAIN_REFUSALS: tuple[CallOutcome, ...] = ("invalid", "denied", "throttled", "unsent")
OUTAGE_CODES = (6902, 6904)  # the platform's database or service is down, and the call may have run
NO_REFUSALS = (0, *OUTAGE_CODES)  # so no merchant may list them in `refusal_codes`


class History(NamedTuple):
    """What the calls and callbacks so far say about one order."""

    first_sent_at: datetime | None = None
    may_have_run: bool = False  # a send was not plainly refused, or its answer was never recorded
    send_in_flight: bool = False
    refused_as_invalid: str | None = None  # in the platform's words
    was_seen: bool = False  # a query found it, in a status that the platform documents
    was_named: bool = False  # by any answer or callback
    last_query: CallOutcome | None = None  # if no send has followed it
    is_missing: bool = False  # the last usable query did not find it, and no send can have run since
    restored: bool = False  # it was undecided in a backup that was restored, and may have been cancelled since
    recovering_since: datetime | None = None  # for an undecided order in recovery, which also sets `may_have_run`
    unlisted_code: int | None = None  # the error that every send of unknown outcome got

    def counts(self, abandoned_at: datetime | None) -> bool:
        """Whether the merchant's word from then counts. In recovery, only that of a replay does."""
        return abandoned_at is not None and abandoned_at >= (self.recovering_since or abandoned_at)


def should_send(order: Order, history: History, now: datetime) -> bool:
    """Whether the next call is a send. Otherwise it is a query."""
    if _why_not_ours_to_send(order) or history.recovering_since or now >= sending_ends_at(order, history):
        return False
    if order.is_reversal:
        # The query was for its original, and found it not yet reversed. Only sending again can show a failure.
        return not history.may_have_run or history.last_query in ("answered", "not_found")
    if order.status == "DEAD" or history.was_seen or order.platform_order_id:
        return order.resent_at is not None and history.last_query == "not_found"
    return history.last_query == "not_found" if history.may_have_run else not history.refused_as_invalid


def sending_ends_at(order: Order, history: History) -> datetime:
    """The end of the time for sending: 10 minutes from saving, from the first send, or from an operator's resend."""
    start = history.first_sent_at or order.created_at
    return max(start, order.resent_at or start) + SEND_WINDOW


def why_it_failed(order: Order, history: History, asked_at: datetime) -> str | None:
    """The reason to fail an order that a query, started at `asked_at`, did not find; None if it may yet run.

    A reversal cannot be queried, so for one of those the reason holds without a query.
    """
    if order.status != "PENDING" or order.platform_order_id or (history.was_seen and not order.is_reversal):
        return None
    if order.abandoned_at and order.abandoned_at <= asked_at and history.counts(order.abandoned_at):
        return CANCELLED if order.submit else f"abandoned: {order.reason}"
    if history.may_have_run or not order.submit:
        return None
    if history.refused_as_invalid:
        return f"refused by the platform: {history.refused_as_invalid}"
    if asked_at < sending_ends_at(order, history):
        return None
    return "the platform refused every send for 10 minutes" if history.first_sent_at else "not sent within 10 minutes"


def why_overdue(order: Order, history: History, now: datetime) -> str | None:
    """The reason why an undecided order needs a person; None while it may still resolve by itself."""
    if order.submit and history.is_missing and now >= sending_ends_at(order, history):
        why = "The time for sending has ended, and the platform does not have it, but a send may still run."
        if code := history.unlisted_code:
            why += (
                f" Its sends got the code {code}, which no source lists. If 6MM says that such a call never runs,"
                f" settle this order as FAILED, and set `refusal_codes = [{code}]` so that later ones fail at once."
            )
        return why
    return f"It is still {order.status} after an hour." if now - order.created_at >= OVERDUE_AFTER else None


def why_not_resendable(order: Order, history: History) -> str | None:
    if why_not := _why_not_ours_to_send(order):
        return why_not
    if history.recovering_since:
        return "nothing is sent during recovery"
    if history.is_missing or (order.is_reversal and history.was_named):  # only a send can show that one failed
        return None
    return "the platform has it" if history.last_query == "answered" else "no query has yet shown it to be missing"


def is_cancelled(order: Order, history: History) -> bool:
    """Whether it was cancelled here. The platform can fail an order with the same reason, but only one that it got."""
    is_ours = order.submit and (order.abandoned_at is not None or not history.may_have_run)
    return (order.status, order.fail_reason) == ("FAILED", CANCELLED) and is_ours


def why_not_cancellable(order: Order, history: History) -> str | None:
    if why_not := _why_not_ours_to_send(order) or why_named(order, history):
        return why_not
    if history.recovering_since:
        return "in recovery, a lost send may have reached the platform: replay the cancel, or settle it as FAILED"
    return "a send may have reached the platform" if history.may_have_run else None


def why_named(order: Order, history: History) -> str | None:
    is_named = history.was_named or order.platform_order_id or order.status == "DEAD"
    return "the platform already knows of it" if is_named else None


def _why_not_ours_to_send(order: Order) -> str | None:
    if order.is_final:
        return f"it is already {order.status}"
    if not order.submit:
        return "the merchant sends it, not Tallyhook"
    return "a replay has cancelled it" if order.abandoned_at else None
