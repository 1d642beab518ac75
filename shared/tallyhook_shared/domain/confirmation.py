"""No silent difference: what a query's answer means for a final status that the platform has not confirmed.

Such a status came from "not found", abandoning, cancelling or an operator's decision. Nothing here does I/O.
"""

from datetime import datetime, timedelta
from typing import Literal, NamedTuple

from tallyhook_shared.domain.cases import Difference
from tallyhook_shared.domain.orders import MOVED_MONEY, UNDECIDED, Order, Report
from tallyhook_shared.domain.rules import compare, confirms_status
from tallyhook_shared.domain.submission import History

LATE_RUN = timedelta(hours=1)  # how long a lost send is given to turn up, before "not found" confirms a failure
_RECHECKS = (timedelta(days=1), timedelta(days=7), timedelta(days=30))  # in case it turns up even so

# The platform's order, that it has none, or None for an outage, a refusal or garbage.
Lookup = Report | Literal["not found"] | None


class Ruling(NamedTuple):
    """What follows from one query: the result is confirmed, disputed, or asked for again."""

    then: Literal["confirmed", "disputed", "ask with backoff", "ask daily"]
    case: Literal["mismatch", "contradiction"] | None = None
    differences: tuple[Difference, ...] = ()


def rule_on(order: Order, said: Lookup, *, was_named: bool, asked_at: datetime) -> Ruling:
    """Judge a final order by what a query said. `was_named` is whether the platform has ever spoken of it."""
    if said is None:
        return Ruling("ask with backoff")

    if said == "not found":
        if order.status in MOVED_MONEY:
            return Ruling("disputed", "contradiction", _status(order, said))
        if order.confirmation is None or order.unconfirmed_since is None:
            return Ruling("confirmed")  # it already was
        if not was_named:
            return Ruling("confirmed" if asked_at >= order.unconfirmed_since + LATE_RUN else "ask daily")
    elif differences := compare(order, said):
        return Ruling("ask with backoff" if said.status in UNDECIDED else "disputed", "mismatch", differences)
    elif confirms_status(said, order):
        return Ruling("confirmed")
    elif said.status not in (*UNDECIDED, order.status):
        return Ruling("disputed", "contradiction", _status(order, said.status))

    # The platform has named the order, and has no result for it.
    if order.settled:
        return Ruling("ask daily")
    return Ruling("ask with backoff", "contradiction", _status(order, "undecided"))  # it was failed as never placed


def is_checked(order: Order) -> bool:
    """Whether `rule_on` judges this order's queries. A failure can always turn out to have been placed after all."""
    return order.confirmation is not None or (order.status == "FAILED" and not order.is_reversal)


def through_original(said: Lookup, *, another_succeeded: bool) -> Lookup:
    """What a query for a reversal's original says about the reversal, which cannot be queried itself."""
    if said is None:
        return None
    is_reversed = isinstance(said, Report) and said.status == "REVERSED"
    return Report("SUCCESS") if is_reversed and not another_succeeded else "not found"


def next_daily_query(order: Order, now: datetime) -> timedelta:
    """The wait until an unconfirmed order is asked for again: to the end of its first hour, and then a day."""
    first_hour_left = (order.unconfirmed_since or now) + LATE_RUN - now
    return min(first_hour_left, LATE_RUN) if first_hour_left > timedelta() else timedelta(days=1)


def next_recheck(order: Order, history: History, asked_at: datetime) -> timedelta | None:
    """The wait until a failure that "not found" has confirmed is asked about again; None if it needs no more."""
    may_have_left = history.may_have_run or order.settled or order.abandoned_at
    if order.unconfirmed_since is None or not may_have_left:
        return None
    waits = (order.unconfirmed_since + after - asked_at for after in _RECHECKS)
    return next((wait for wait in waits if wait > timedelta()), None)


def _status(order: Order, reported: str) -> tuple[Difference, ...]:
    return (Difference("status", order.status, reported),)
