"""Times on the command line."""

from datetime import UTC, datetime

import typer


def parse_time(text: str) -> datetime:
    """ISO 8601 only, since 01/02/2026 is two different days. With no offset it is UTC."""
    try:
        moment = datetime.fromisoformat(text.strip().upper())
        if moment.year >= 1970:
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
    except (ValueError, OverflowError):
        pass
    raise typer.BadParameter("write it as 2026-12-03 or 2026-12-03T09:00:00Z, in 1970 or later")
