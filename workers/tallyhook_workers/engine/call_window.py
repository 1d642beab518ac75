"""The calls that one pass has in flight to one target, and those that are next in line."""

import asyncio
import time
from collections import deque
from statistics import fmean
from typing import Generic, NamedTuple

from tallyhook_shared.queue.tasks import Task
from tallyhook_workers.engine.work import CallHandler, Job, Reply

_GATHER_SECONDS = 0.05  # quick calls are recorded as one batch, and a slow one holds back no other for longer
_LINE_SECONDS = 0.2  # a job in line is started within this time, or handed back
_LINE_GROWTH = 8  # so that a target which fails now and then is not claimed for in vain


class CallResults(NamedTuple, Generic[Job, Reply]):
    ended: list[tuple[Task, Job, asyncio.Task[Reply]]]
    unstarted: list[Task]


class CallWindow(Generic[Job, Reply]):
    """At most `concurrency` calls at once. The event loop runs only in `gather`, so none is inside a transaction.

    A target that answers within milliseconds would have the pass spend most of its time on claiming and recording
    small batches. So jobs may stand in line, and each call that succeeds starts the next. A failure ends the line.
    """

    def __init__(self, loop: asyncio.AbstractEventLoop, handler: CallHandler[Job, Reply], concurrency: int) -> None:
        self.room_in_line = 0
        self._loop = loop
        self._handler = handler
        self._concurrency = concurrency
        self._calls: dict[asyncio.Task[Reply], tuple[Task, Job]] = {}
        self._line: deque[tuple[Task, Job]] = deque()
        self._line_moves = False
        self._line_ended = asyncio.Event()
        self._successes: list[float] = []  # how long each took

    def __len__(self) -> int:
        return len(self._calls)

    @property
    def tasks(self) -> list[Task]:
        return [task for task, _ in self._calls.values()]

    def add(self, task: Task, job: Job, delay: float) -> None:
        """Call after `delay`. A job that finds the window full stands in line, and can have no delay."""
        if len(self._calls) < self._concurrency:
            self._start(task, job, delay)
        else:
            self._line.append((task, job))

    def gather(self) -> CallResults[Job, Reply]:
        """Let the calls run for a moment. It leaves nothing in line."""
        self._successes.clear()
        done = self._loop.run_until_complete(self._wait())
        unstarted = [task for task, _ in self._line]
        self._line.clear()
        self.room_in_line = self._startable_soon() if done and len(self._successes) == len(done) else 0
        return CallResults([(*self._calls.pop(call), call) for call in done], unstarted)

    def cancel(self) -> None:
        for call in self._calls:
            call.cancel()
        if self._calls:
            self._loop.run_until_complete(asyncio.wait(self._calls))

    def _startable_soon(self) -> int:
        """How many jobs a line can have, to be through in half its time at the pace of the last calls."""
        rounds = int(_LINE_SECONDS / 2 / max(fmean(self._successes), 1e-6))
        return min(self._concurrency * rounds, _LINE_GROWTH * len(self._successes))

    async def _wait(self) -> list[asyncio.Task[Reply]]:
        if self._line:
            self._line_moves = True
            self._line_ended.clear()
            timer = self._loop.call_later(_LINE_SECONDS, self._end_line)
            await self._line_ended.wait()
            timer.cancel()
        await asyncio.wait([call for call in self._calls if not call.done()] or self._calls, timeout=_GATHER_SECONDS)
        return [call for call in self._calls if call.done()]

    def _start(self, task: Task, job: Job, delay: float = 0) -> None:
        self._calls[self._loop.create_task(self._call(job, delay))] = task, job

    async def _call(self, job: Job, delay: float) -> Reply:
        if delay:
            await asyncio.sleep(delay)
        began, succeeded = time.monotonic(), False
        try:
            reply = await self._handler.call(job)
            if succeeded := self._handler.allows_pipelining(reply):
                self._successes.append(time.monotonic() - began)
            return reply
        finally:
            if succeeded and self._line_moves:
                self._start(*self._line.popleft())
            if not (succeeded and self._line):
                self._end_line()

    def _end_line(self) -> None:
        self._line_moves = False
        self._line_ended.set()
