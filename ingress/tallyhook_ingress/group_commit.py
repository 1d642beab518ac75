"""Requests that arrive while a commit is under way share the next one. No timer makes anybody wait."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import psycopg
import structlog

from tallyhook_ingress import limits, metrics
from tallyhook_ingress.link import Link
from tallyhook_shared.database import driver
from tallyhook_shared.database.statements import as_json
from tallyhook_shared.errors import Unavailable
from tallyhook_shared.notifications.arrivals import ACCEPT, Arrival

log = structlog.get_logger()

_BATCH_BYTES = 2 * limits.MIB


class _Waiting(NamedTuple):
    arrival: Arrival
    size: int
    result: asyncio.Future[str]


class GroupCommit:
    def __init__(self, link: Link, wake: Callable[[str], None], max_in_flight: int) -> None:
        self._link = link
        self._wake = wake
        self._max_in_flight = max_in_flight
        # A request counts until the writer lets go of it: one that gave up still takes memory until then.
        self._in_flight = self._in_flight_bytes = 0
        self._waiting: deque[_Waiting] = deque()
        self._writer: asyncio.Task[None] | None = None

    async def store(self, arrival: Arrival) -> str:
        """The arrival's result, once it is committed; FAILED if that is not known. The caller sets the deadline."""
        # Anyone who once saw a callback can replay it, stale, for ever. Evidence therefore gets only half the room.
        share = 0.5 if arrival.refusal else 1
        if self._in_flight >= self._max_in_flight * share or self._in_flight_bytes >= limits.IN_FLIGHT_BYTES * share:
            return "FAILED"
        waiting = _Waiting(arrival, len(arrival.body) + len(arrival.headers), asyncio.Future())
        self._in_flight += 1
        self._in_flight_bytes += waiting.size
        self._waiting.append(waiting)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())
        return await waiting.result

    async def _write_all(self) -> None:
        while self._waiting:
            batch, size = [], 0
            while self._waiting and size < _BATCH_BYTES:
                batch.append(self._waiting.popleft())
                size += batch[-1].size
            try:
                await self._write(batch)
            finally:
                self._in_flight -= len(batch)
                self._in_flight_bytes -= size

    async def _write(self, batch: Sequence[_Waiting]) -> None:
        if not (batch := [waiting for waiting in batch if not waiting.result.done()]):
            return
        started, results = time.perf_counter(), ["FAILED"] * len(batch)
        try:
            results = await self._link.fetch(ACCEPT, [as_json([waiting.arrival for waiting in batch])])
            metrics.COMMIT_SECONDS.observe(time.perf_counter() - started)
        except Unavailable as error:
            log.error("callbacks not stored", count=len(batch), error=str(error))
        except psycopg.Error as error:
            if half := len(batch) // 2:  # one row is at fault, and must not fail its neighbours
                await self._write(batch[:half])
                await self._write(batch[half:])
                return
            log.error("callback not stored", key=batch[0].arrival.key, error=driver.describe(error))
        for (arrival, _, future), result in zip(batch, results, strict=True):
            if result not in ("DUPLICATE", "FAILED"):
                self._wake(arrival.lane if arrival.lane and result == "RECEIVED" else "funds")
            if not future.done():
                future.set_result(result)
