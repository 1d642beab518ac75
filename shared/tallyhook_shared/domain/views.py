"""Records as the API, the messages and `--json` show them."""

from datetime import datetime
from decimal import Decimal
from typing import Any

from tallyhook_shared.domain.amounts import format_amount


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
