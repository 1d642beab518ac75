"""The rules that move money. Every report about an order goes through `decide`, and nothing here does I/O."""

from decimal import Decimal
from typing import Any, Literal, NamedTuple

from tallyhook_shared.domain.amounts import EXACT, ZERO, format_amount
from tallyhook_shared.domain.cases import Difference
from tallyhook_shared.domain.orders import MOVED_MONEY, UNDECIDED, Order, Report, Status

_LATER: dict[Status, tuple[Status, ...]] = {
    "PENDING": ("DEAD", "SUCCESS", "REVERSED", "FAILED"),
    "DEAD": ("SUCCESS", "REVERSED", "FAILED"),
    "SUCCESS": ("REVERSED",),
    "REVERSED": (),
    "FAILED": (),
}
_CONFIRMED: dict[str, Any] = {"confirmation": None, "unconfirmed_since": None}


class Position(NamedTuple):
    """An order's whole effect on its user's wallet."""

    available: Decimal = ZERO
    held: Decimal = ZERO

    def minus(self, other: "Position") -> "Position":
        return Position(EXACT.subtract(self.available, other.available), EXACT.subtract(self.held, other.held))


class Decision(NamedTuple):
    """The orders that a report changes, and the case that it calls for."""

    changed: tuple[Order, ...] = ()
    finding: Literal["mismatch", "contradiction", "unrequested_reversal"] | None = None
    differences: tuple[Difference, ...] = ()


def position(order: Order) -> Position:
    """The order's position. It depends on the state and not on the way there, so no order of arrival changes it."""
    amount = order.amount
    if not amount or order.is_reversal or order.status in ("FAILED", "REVERSED"):
        return Position()
    if order.direction in ("IN", "PARTNER_TO_FUNDING"):
        return Position(amount.copy_negate(), ZERO if order.status == "SUCCESS" else amount)
    if order.direction in ("OUT", "FUNDING_TO_PARTNER") and order.status == "SUCCESS":
        return Position(ZERO, amount) if order.reversal_open else Position(amount, ZERO)
    return Position()


def decide(order: Order, report: Report, partner: Order | None = None, *, override: bool = False) -> Decision:
    """What a report changes. `partner` is a reversal's original, or an original's open reversal.

    With `override`, which is an operator's decision, the report need not match or move forward.
    """
    if not override:
        if differences := compare(order, report):
            return Decision(finding="mismatch", differences=differences)
        if _contradicts(order, report.status):
            return Decision(finding="contradiction", differences=(Difference("status", order.status, report.status),))

    amount = order.amount
    if order.transfer_all and report.status in MOVED_MONEY and report.amount is not None:
        amount = report.amount
    moves = report.status in _LATER[order.status] or override
    platform_order_id = order.platform_order_id or report.platform_order_id
    if not moves or (amount is None and report.status in MOVED_MONEY):
        known = with_reason(order, report)._replace(platform_order_id=platform_order_id)
        if known.unconfirmed_since and confirms_status(report, order):
            known = confirmed(known)
        return Decision((known,) if known != order else ())

    moved = revise(
        order,
        status=report.status,
        amount=amount,
        fail_reason=report.fail_reason if report.status in ("FAILED", "DEAD") else None,
        platform_order_id=platform_order_id,
        reversal_open=order.reversal_open and report.status == "SUCCESS",
        **_CONFIRMED,
    )
    if partner is None:
        unrequested = moved.status == "REVERSED" and not override
        return Decision((moved,), "unrequested_reversal" if unrequested else None)
    if order.is_reversal:
        return Decision((moved, *_follow_reversal(partner, order, moved)))
    return Decision((moved, *follow_original(partner, moved)))


def compare(order: Order, report: Report) -> tuple[Difference, ...]:
    """Where the report differs from the saved order, as far as it carries each field."""
    if report.environment and report.environment != order.environment:  # its fields are not this environment's to see
        return (Difference("environment", order.environment, report.environment),)
    pairs: list[tuple[str, object, object]] = [
        ("user_id", order.user_id, report.user_id),
        ("currency", order.currency, report.currency),
        ("platform_order_id", order.platform_order_id, report.platform_order_id),
        ("is_reversal", order.is_reversal, report.is_reversal),
    ]
    # Until a transfer-all or a Funding order has run, its amount may be what was moved, which is nothing.
    if not (order.transfer_all or order.is_funding) or report.status in MOVED_MONEY:
        pairs.append(("amount", order.amount, report.amount))
    # The platform does not say whether a reversal has its original's direction and mode, or its own.
    if not order.is_reversal:
        pairs.append(("direction", order.direction, report.direction))
        pairs.append(("transfer_all", order.transfer_all, report.transfer_all))
    elif report.status == "REVERSED":
        pairs.append(("status", order.status, report.status))
    return tuple(
        Difference(field, _shown(saved), _shown(reported))
        for field, saved, reported in pairs
        if saved != reported and saved is not None and reported is not None
    )


def has_reached(order: Order, status: Status) -> bool:
    """Whether the order has this status, or one that comes after it."""
    return order.status == status or order.status in _LATER[status]


def confirms_status(report: Report, order: Order) -> bool:
    """Whether a report gives a final order's status, or a later one on its path."""
    lacks_amount = order.transfer_all and report.status in MOVED_MONEY and report.amount is None
    is_on_path = report.status == order.status or report.status in _LATER[order.status]
    return is_on_path and report.status not in UNDECIDED and not lacks_amount


def raises_balance_by(order: Order, report: Report, partner: Order | None) -> Decimal:
    """What booking a report would add to the available balance, through the order or its original."""
    before = {each.id: each for each in (order, partner) if each}
    changed = decide(order, report, partner).changed
    return max((position(each).minus(position(before[each.id])).available for each in changed), default=ZERO)


def confirmed(order: Order) -> Order:
    return order._replace(**_CONFIRMED)


def with_reason(order: Order, report: Report) -> Order:
    """Add a failure's reason that came after the failure. The platform's own replaces one that was presumed."""
    is_news = order.status == report.status == "FAILED" and (order.confirmation or not order.fail_reason)
    return order._replace(fail_reason=report.fail_reason) if is_news and report.fail_reason else order


def revise(order: Order, **changes: object) -> Order:
    """Apply changes to an order. One of status or position makes a new version."""
    revised = order._replace(version=order.version + 1, **changes)  # type: ignore[arg-type]
    if revised.status != order.status or position(revised) != position(order):
        return revised
    return revised._replace(version=order.version)


def follow_original(reversal: Order, original: Order) -> tuple[Order, ...]:
    """What becomes of an open reversal when its original has changed."""
    if original.status == "REVERSED":
        return (revise(reversal, status="SUCCESS", fail_reason=None, closed_by_original=True),)
    if original.status != "SUCCESS":  # only an override gets here
        return (revise(reversal, status="FAILED", fail_reason=f"its original was settled as {original.status}"),)
    return ()


def why_not_reversible(order: Order) -> str | None:
    if order.is_reversal:
        return "it is a reversal itself"
    if order.is_funding:
        return "the platform does not reverse Funding orders"
    if order.status != "SUCCESS":
        return f"it is {order.status}, not SUCCESS"
    return "another reversal of it is open" if order.reversal_open else None


def _contradicts(order: Order, status: Status) -> bool:
    if order.status == "FAILED":
        return status in MOVED_MONEY
    return status == "FAILED" and order.status in MOVED_MONEY and not order.closed_by_original


def _follow_reversal(original: Order, before: Order, reversal: Order) -> tuple[Order, ...]:
    if reversal.status == "SUCCESS":
        return (revise(original, status="REVERSED", reversal_open=False, **_CONFIRMED),)
    if reversal.status == "FAILED" and not before.is_final:
        return (revise(original, reversal_open=False),)
    if reversal.status == "FAILED" and before.status == "SUCCESS" and original.status == "REVERSED":
        return (revise(original, status="SUCCESS"),)  # only an override gets here
    return ()


def _shown(value: object) -> str:
    if isinstance(value, Decimal):
        return format_amount(value)
    return str(value).lower() if isinstance(value, bool) else str(value)
