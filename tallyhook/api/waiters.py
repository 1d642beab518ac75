"""`?wait`: one poller looks at the orders of all the requests that wait in this process.

Polling needs neither Redis nor a session of its own, and sees an order become final whichever process made it so.
"""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import structlog
from starlette.types import Receive

from tallyhook.api.threads import SHARED_SECONDS, transact
from tallyhook_shared.database.transactions import Database
from tallyhook_shared.domain.orders import UNDECIDED
from tallyhook_shared.errors import Unavailable
from tallyhook_shared.orders.lookups import final_views

log = structlog.get_logger()

View = dict[str, Any]

# A look at more orders is followed by a longer pause, so Postgres works about as much a second for many as for one.
_PAUSE_SECONDS = 0.015
_PAUSE_FOR_EACH_ORDER = 0.000_015
_PAUSE_AFTER_FAILURE = 0.5
_GRACE_SECONDS = 1  # for the last look, when a wait has run out


class _Waiter(NamedTuple):
    order_id: int
    deadline: float
    answer: asyncio.Future[View | None]

    def end(self, view: View | None) -> None:
        if not self.answer.done():
            self.answer.set_result(view)


class Waiters:
    def __init__(self, database: Database, is_draining: Callable[[], bool]) -> None:
        self._database = database
        self._is_draining = is_draining
        self._waiting: set[_Waiter] = set()
        self._poller: asyncio.Task[None] | None = None

    async def until_final(self, order_id: int, seconds: float, receive: Receive) -> View | None:
        """The order once it is final, or as it is when time runs out. None if it could not be read then."""
        waiter = _Waiter(order_id, time.monotonic() + seconds, asyncio.Future())
        self._waiting.add(waiter)
        if self._poller is None or self._poller.done():
            self._poller = asyncio.create_task(self._poll())
        watch = asyncio.create_task(_end_on_disconnect(waiter, receive))
        try:
            return await asyncio.wait_for(waiter.answer, seconds + _GRACE_SECONDS)
        except TimeoutError:
            return None
        finally:
            self._waiting.remove(waiter)
            watch.cancel()

    async def _poll(self) -> None:
        await asyncio.sleep(_PAUSE_SECONDS)
        while waiting := list(self._waiting):
            pause = _PAUSE_SECONDS if await self._look(waiting) else _PAUSE_AFTER_FAILURE
            await asyncio.sleep(pause + _PAUSE_FOR_EACH_ORDER * len(waiting))

    async def _look(self, waiters: Sequence[_Waiter]) -> bool:
        """Answer the waiters whose order is final or whose time is up. Returns whether the database was read."""
        now = float("inf") if self._is_draining() else time.monotonic()
        ids = {each.order_id for each in waiters}
        ending = {each.order_id for each in waiters if each.deadline <= now}
        views = None
        try:
            views = await transact(
                self._database, lambda connection: final_views(connection, ids, ending), seconds=SHARED_SECONDS
            )
        except Unavailable:
            pass  # the waits go on
        except Exception:
            log.exception("cannot look at the orders that are waited for")
        for each in waiters:
            view = views.get(each.order_id) if views else None
            if each.deadline <= now or (view and view["status"] not in UNDECIDED):
                each.end(view)
        return views is not None


async def _end_on_disconnect(waiter: _Waiter, receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
    waiter.end(None)
