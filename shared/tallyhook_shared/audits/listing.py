"""`listOrders`: asking for a page, and reading it."""

from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tallyhook_shared.audits.model import Audit
from tallyhook_shared.platform.fields import Payload, required_name
from tallyhook_shared.platform.requests import Request

PAGE_SIZE = 100


class Listing(NamedTuple):
    total: int
    rows: list[tuple[str, Payload]]  # each with its order number


def list_orders(audit: Audit) -> Request:
    fields: dict[str, str | int] = {"environment": audit.environment.upper(), "page": audit.page, "pageSize": PAGE_SIZE}
    if audit.stage == "reversed":
        return Request("list-orders", fields | {"status": "REVERSED"})
    end = audit.until + timedelta(microseconds=999_999)  # the platform counts in whole seconds
    return Request("list-orders", fields | {"startTime": _rfc3339(audit.since), "endTime": _rfc3339(end)})


def read_listing(payload: Payload, read_so_far: int) -> Listing:
    """Raises ValueError, so that a page which was cut short is never taken for the end of the list."""
    total, rows = payload.get("total"), payload.get("orders") or []
    if type(total) is not int or not 0 <= total < 2**63:
        raise ValueError("it has no total")
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise ValueError("its orders are not a list of objects")
    if not rows and read_so_far < total:
        raise ValueError(f"it ends after {read_so_far} of {total} orders")
    return Listing(total, [(required_name(row, "orderNo"), row) for row in rows])


def _rfc3339(moment: datetime) -> str:
    return moment.astimezone(UTC).isoformat(timespec="seconds").replace("+00:00", "Z")
