"""Requests that arrive while a commit is under way share the next one. No timer makes anybody wait."""

import asyncio
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import NamedTuple

import psycopg
import structlog

from tallyhook_ingress import metrics
from tallyhook_ingress.link import Link
from tallyhook_shared.database import driver
from tallyhook_shared.database.statements import as_json
from tallyhook_shared.errors import Unavailable
from tallyhook_shared.notifications.arrivals import ACCEPT, Arrival

log = structlog.get_logger()

_BATCH_BYTES = 2 * 1024 * 1024


class _Waiting(NamedTuple):
    arrival: Arrival
    result: asyncio.Future[str]


class GroupCommit:
    def __init__(self, link: Link, wake: Callable[[str], None], max_in_flight: int) -> None:
        self._link = link
        self._wake = wake
        self._max_in_flight = max_in_flight
        self._in_flight = 0
        self._waiting: deque[_Waiting] = deque()
        self._writer: asyncio.Task[None] | None = None

    async def store(self, arrival: Arrival) -> str:
        """The arrival's result, once it is committed; FAILED if that is not known. The caller sets the deadline."""
        # Requests that gave up are still in the queue while the database is silent, and still take memory.
        if max(self._in_flight, len(self._waiting)) >= self._max_in_flight:
            return "FAILED"
        waiting = _Waiting(arrival, asyncio.get_running_loop().create_future())
        self._waiting.append(waiting)
        if self._writer is None or self._writer.done():
            self._writer = asyncio.create_task(self._write_all())
        self._in_flight += 1
        try:
            return await waiting.result
        finally:
            self._in_flight -= 1

    async def _write_all(self) -> None:
        while batch := self._take_batch():
            results = await self._write([waiting.arrival for waiting in batch])
            for (arrival, future), result in zip(batch, results, strict=True):
                if result not in ("DUPLICATE", "FAILED"):
                    self._wake(arrival.lane if arrival.lane and result == "RECEIVED" else "funds")
                if not future.done():
                    future.set_result(result)

    def _take_batch(self) -> list[_Waiting]:
        batch, size = [], 0
        while self._waiting and size < _BATCH_BYTES:
            waiting = self._waiting.popleft()
            if not waiting.result.done():
                batch.append(waiting)
                size += len(waiting.arrival.body) + len(waiting.arrival.headers)
        return batch

    async def _write(self, arrivals: Sequence[Arrival]) -> list[str]:
        started = time.perf_counter()
        try:
            results: list[str] = await self._link.fetch(ACCEPT, [as_json(arrivals)])
        except Unavailable as error:
            log.error("callbacks not stored", count=len(arrivals), error=str(error))
            return ["FAILED"] * len(arrivals)
        except psycopg.Error as error:
            if len(arrivals) == 1:
                log.error("callback not stored", key=arrivals[0].key, error=driver.describe(error))
                return ["FAILED"]
            half = len(arrivals) // 2  # one row is at fault, and must not fail its neighbours
            return await self._write(arrivals[:half]) + await self._write(arrivals[half:])
        metrics.COMMIT_SECONDS.observe(time.perf_counter() - started)
        return results
