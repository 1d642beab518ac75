"""The callback route: read, check, commit, and only then answer."""

import asyncio
import time

import structlog
from starlette.types import Receive, Scope, Send

from tallyhook_ingress import metrics
from tallyhook_ingress.answers import RESULTS, answer
from tallyhook_ingress.checks import check
from tallyhook_ingress.group_commit import GroupCommit
from tallyhook_shared.settings.model import Settings

log = structlog.get_logger()

LARGEST_BODY = 256 * 1024
_ANSWER_SECONDS = 3.5  # the sender leaves at 5 s


class CallbackRoute:
    def __init__(self, settings: Settings, commits: GroupCommit) -> None:
        self._merchants = settings.merchants
        self._commits = commits
        self._counters = {result: metrics.CALLBACKS.labels(result) for result in RESULTS}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = time.perf_counter()
        merchant = self._merchants.get(scope["path_params"]["label"])
        body = arrival = None
        try:
            async with asyncio.timeout(_ANSWER_SECONDS):
                body = await _read_body(scope, receive)
                if body is None:
                    result = "TOO_LARGE"
                elif arrival := merchant and check(merchant, scope["headers"], body, time.time()):
                    result = await self._commits.store(arrival)
                else:
                    result = "INVALID_SIGNATURE"
        except (TimeoutError, ConnectionError):
            result = "FAILED"
        if arrival and arrival.refusal:
            result = arrival.refusal  # stored as evidence or not, the sender is to try again
        # With the body unread, the connection cannot carry another request.
        await answer(result, arrival.message if arrival else None, close=body is None)(scope, receive, send)
        self._counters[result].inc()
        log.info(
            "callback",
            result=result,
            agent_code=merchant and merchant.agent_code,
            environment=arrival and arrival.environment,
            key=arrival and arrival.key,
            order_no=arrival and arrival.order_no,
            ms=round((time.perf_counter() - started) * 1000, 1),
        )


async def _read_body(scope: Scope, receive: Receive) -> bytes | None:
    """None if it is too large. Starlette's own limit would answer in plain text, and the sender is promised JSON."""
    if any(name == b"content-length" and int(value) > LARGEST_BODY for name, value in scope["headers"]):
        return None
    body = bytearray()
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            raise ConnectionError
        body += message.get("body", b"")
        if len(body) > LARGEST_BODY:
            return None
        if not message.get("more_body"):
            return bytes(body)
