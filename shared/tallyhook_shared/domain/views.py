"""Records as the API, the messages and `--json` show them."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from tallyhook_shared.domain.amounts import format_amount
from tallyhook_shared.domain.orders import Order
from tallyhook_shared.domain.rules import position


def plain(value: Any) -> Any:
    """Convert a value for JSON: amounts become decimal strings, times RFC 3339, and bytes hex.

    A record loses the fields that its class names in `PRIVATE`.
    """
    if hasattr(value, "_asdict"):
        return {
            name: plain(each) for name, each in value._asdict().items() if name not in getattr(value, "PRIVATE", ())
        }
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, Decimal):
        return format_amount(value)
    if isinstance(value, bytes):
        return value.hex()
    return value.isoformat() if isinstance(value, datetime) else value


def order_view(order: Order, original: Order | None = None) -> dict[str, Any]:
    """The order's public fields. A reversal comes with its original, because that is where its money shows."""
    view: dict[str, Any] = {
        "order_no": order.order_no,
        "environment": order.environment,
        "user_id": order.user_id,
        "direction": order.direction,
        "currency": order.currency,
        "amount": None if order.amount is None else format_amount(order.amount),
        "transfer_all": order.transfer_all,
        "submit": order.submit,
        "status": order.status,
        "fail_reason": order.fail_reason,
        "version": order.version,
        "wallet_total": format_amount(position(order).available),
        "platform_order_id": order.platform_order_id,
        "created_at": order.created_at.isoformat(),
        "completed_at": order.completed_at and order.completed_at.isoformat(),
        "metadata": order.metadata or {},
    }
    if original:
        view |= {"original_order_no": original.order_no, "reason": order.reason, "original": order_view(original)}
    return view
