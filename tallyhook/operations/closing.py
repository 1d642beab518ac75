"""Closing the cases that an operator's decision about an order answers."""

from sqlalchemy import Connection

from tallyhook_shared.cases.store import cases_about, close_case, close_causes
from tallyhook_shared.domain.cases import Case
from tallyhook_shared.domain.orders import Order
from tallyhook_shared.notifications.store import CallbackOutcome, release_parked


def close_settled(connection: Connection, settled: Order, resolution: str, case: Case | None) -> None:
    """Close `case` and the others that the decision answers, so that no second operator answers them again.

    Every closed case of the order gives up its cause, so a difference that remains opens a new one.
    """

    def is_answered(other: Case) -> bool:
        if other.kind == "mismatch":
            return case is not None and (case.kind, case.differences) == (other.kind, other.differences)
        if other.kind == "unrequested_reversal":
            return settled.status != "REVERSED"
        return other.kind == "contradiction"

    found = cases_about(connection, settled.id)
    answered = {each.id: each for each in found if not each.closed_at and is_answered(each)}
    answered |= {case.id: case} if case else {}
    for each in answered.values():
        close_case(connection, each, resolution)
        release_parked(connection, each, CallbackOutcome("processed", "settled"))
    closed = (each for each in found if each.closed_at or each.id in answered)
    close_causes(connection, [each.cause for each in closed if each.cause], resolution)
