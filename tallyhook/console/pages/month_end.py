"""The month end: a period's report, its files, and the last audit's result."""

import asyncio
import re
import threading
from collections.abc import Callable, Generator, Iterator
from contextlib import suppress
from datetime import UTC, date, datetime, timedelta
from itertools import chain

from sqlalchemy import Connection
from starlette.concurrency import run_in_threadpool
from starlette.responses import Response, StreamingResponse
from starlette.types import Message, Receive, Scope, Send

from tallyhook.console.guards import HEADERS
from tallyhook.console.requests import ConsoleRequest
from tallyhook.operations.reports import exports, movements
from tallyhook.operations.reports.periods import Period, find_zone, period_of, zone_names
from tallyhook_shared.audits.summary import last_audit
from tallyhook_shared.database.snapshots import snapshot
from tallyhook_shared.errors import Refused

STALLED_SECONDS = 60
_SETTLES_IN = timedelta(minutes=1)  # an entry is dated by the start of its transaction
# A download holds one of the connections that the API also needs for saving orders.
_DOWNLOADS = threading.BoundedSemaphore(2)


def show(request: ConsoleRequest) -> Response:
    period = _period(request)
    with request.database.transaction() as connection:
        lines = [
            each.view(by_direction=True)
            for each in movements.report(connection, request.scope, period, by_direction=True)
        ]
        audit = last_audit(connection, request.scope)
    now = datetime.now(UTC)
    return request.show(
        "month_end",
        period=period,
        is_over=period.end <= now - _SETTLES_IN,
        last_month=now.astimezone(period.start.tzinfo).date().replace(day=1) - timedelta(days=1),
        zones=zone_names(),
        lines=lines,
        audit=audit,
    )


def report_file(request: ConsoleRequest) -> Response:
    period = _period(request)

    def make(connection: Connection) -> Iterator[bytes]:
        lines = movements.report(connection, request.scope, period, by_direction=True)
        return exports.report_csv(lines, period.heading(request.scope), by_direction=True, excel=True)

    return _Download(_pieces(request, make), _file_name(request, "report", period))


def entries_file(request: ConsoleRequest) -> Response:
    period = _period(request)
    pieces = _pieces(request, lambda connection: exports.entries_csv(connection, request.scope, period, excel=True))
    return _Download(pieces, _file_name(request, "entries", period))


def _period(request: ConsoleRequest) -> Period:
    zone = find_zone((request.optional("timezone") or "UTC").strip(), "the time zone")
    return period_of(_day(request, "from"), _day(request, "to"), zone)


def _day(request: ConsoleRequest, field: str) -> date | None:
    text = request.optional(field)
    try:
        return date.fromisoformat(text.strip()) if text else None
    except ValueError:
        raise Refused("INVALID_REQUEST", f"a day must be written as 2026-03-31, not as {text}") from None


def _file_name(request: ConsoleRequest, what: str, period: Period) -> str:
    name = f"{request.place.label}-{request.scope.environment}-{what}-{period.first_day}-{period.last_day}.csv"
    return re.sub(r"[^A-Za-z0-9._-]", "_", name)


def _pieces(request: ConsoleRequest, make: Callable[[Connection], Iterator[bytes]]) -> Generator[bytes, None, None]:
    if not _DOWNLOADS.acquire(blocking=False):
        raise Refused("BUSY", "two downloads are under way: try again when one has ended")
    try:
        with snapshot(request.database) as connection:
            yield from make(connection)
    finally:
        _DOWNLOADS.release()


class _Download(StreamingResponse):
    """A CSV file that is sent while it is read. One that breaks off lacks its last chunk, so the browser says so."""

    def __init__(self, pieces: Generator[bytes, None, None], name: str) -> None:
        first = next(pieces)  # now, while a refusal or an outage can still get its page
        headers = HEADERS | {"content-disposition": f'attachment; filename="{name}"'}
        super().__init__(chain([first], pieces), headers=headers, media_type="text/csv")
        self._pieces = pieces

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_in_time(message: Message) -> None:
            async with asyncio.timeout(STALLED_SECONDS):
                await send(message)

        try:
            with suppress(TimeoutError):
                await super().__call__(scope, receive, send_in_time)
        finally:
            await run_in_threadpool(self._pieces.close)
