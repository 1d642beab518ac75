"""The signed client for the platform's API."""

import asyncio
import secrets
import time
from collections.abc import Awaitable, Callable
from functools import cache

import httpx
from tenacity import AsyncRetrying, retry_if_result, stop_after_attempt, wait_random_exponential

from tallyhook_shared.platform.answers import BAD_SIGNATURE, Answer, read_answer
from tallyhook_shared.platform.requests import Request
from tallyhook_shared.platform.signing import sign_call
from tallyhook_shared.queue.lanes import CALL_SECONDS
from tallyhook_shared.settings.model import Merchant

_LONGEST_ANSWER = 1024 * 1024
_tls = cache(httpx.create_ssl_context)


class PlatformClient:
    def __init__(self, merchant: Merchant, take_turn: Callable[[], Awaitable[None]]) -> None:
        """`take_turn` waits for the merchant's cap on calls. The caller has waited for the first request of a call."""
        self._merchant = merchant
        self._take_turn = take_turn
        self._keys = list(merchant.keys)
        # One client for each call in flight: httpx's own pool costs the square of its size on every request.
        self._idle: list[httpx.AsyncClient] = []

    async def call(self, request: Request) -> Answer:
        """Returns within 10 s, and never raises for what the network or the platform does."""
        requests_made = 0

        async def attempt() -> Answer:
            nonlocal requests_made
            for key in list(self._keys):
                if requests_made:
                    await self._take_turn()
                requests_made += 1
                answer = await self._post(request, key)
                if answer.code != BAD_SIGNATURE:
                    break
                self._keys.sort(key=key.__eq__)  # to the back, so that a rotation costs one refusal and not one a call
            return answer

        retrying = AsyncRetrying(
            retry=retry_if_result(lambda answer: answer.outcome == "unknown"),
            stop=stop_after_attempt(1 if request.is_send else 3),
            wait=wait_random_exponential(multiplier=0.1),
            retry_error_callback=lambda state: state.outcome and state.outcome.result(),
        )
        try:
            async with asyncio.timeout(CALL_SECONDS):
                return await retrying(attempt)
        except TimeoutError:
            return Answer("unknown", f"no answer within {CALL_SECONDS} s")

    async def close(self) -> None:
        """Call when no call is in flight."""
        while self._idle:
            await self._idle.pop().aclose()

    def _new_http(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            base_url=f"{self._merchant.platform_url.rstrip('/')}/v1/agent/",
            verify=_tls(),
            timeout=httpx.Timeout(CALL_SECONDS - 1, connect=3),
            # A send on a connection that the far side has just closed would be an unknown outcome for nothing.
            limits=httpx.Limits(keepalive_expiry=2),
        )

    async def _post(self, request: Request, key: bytes) -> Answer:
        fields = {
            **request.fields,
            "agentCode": self._merchant.agent_code,
            "timestamp": int(time.time()),
            "nonce": secrets.token_hex(16),
        }
        fields["sign"] = sign_call(key, fields)
        body = bytearray()
        http = self._idle.pop() if self._idle else self._new_http()
        try:
            async with http.stream("POST", request.endpoint, json=fields) as response:
                async for chunk in response.aiter_bytes():
                    body += chunk
                    if len(body) > _LONGEST_ANSWER:
                        return Answer("unknown", "an answer of over 1 MiB")
        except httpx.HTTPError as error:
            return Answer("unknown", f"no answer: {type(error).__name__}")
        finally:
            self._idle.append(http)
        return read_answer(request.endpoint, response.status_code, bytes(body))
