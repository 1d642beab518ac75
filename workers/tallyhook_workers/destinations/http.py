"""Messages of kind `http`, signed as Standard Webhooks."""

import asyncio
import time
from datetime import UTC, datetime
from email.utils import mktime_tz, parsedate_tz
from functools import cached_property

import aiohttp
from standardwebhooks import Webhook

from tallyhook_shared.messages.deliveries import Outgoing
from tallyhook_shared.queue.lanes import CALL_SECONDS
from tallyhook_shared.settings.destinations import HttpDestination
from tallyhook_workers.destinations.senders import DELIVERED, Receipt

_LONGEST_RETRY_AFTER = 3600


class HttpSender:
    """On aiohttp, because a burst of warnings is limited by the client's own time for each request."""

    def __init__(self, destination: HttpDestination) -> None:
        self._url = destination.url.get_secret_value()
        self._signers = [Webhook(secret.get_secret_value()) for secret in destination.secrets]

    @cached_property
    def _session(self) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=2),
            cookie_jar=aiohttp.DummyCookieJar(),
            headers={"content-type": "application/json", "user-agent": "Tallyhook"},
        )

    async def send(self, message: Outgoing) -> Receipt:
        now = datetime.now(UTC)
        headers = {
            "webhook-id": message.message_id,
            "webhook-timestamp": str(int(now.timestamp())),
            "webhook-signature": " ".join(each.sign(message.message_id, now, message.body) for each in self._signers),
        }
        try:
            async with (
                asyncio.timeout(CALL_SECONDS),
                self._session.post(
                    self._url, data=message.body.encode(), headers=headers, allow_redirects=False
                ) as got,
            ):
                if 200 <= got.status < 300:
                    return DELIVERED
                return Receipt("pending", f"HTTP {got.status}", _seconds(got.headers.get("retry-after", "")))
        except TimeoutError:
            return Receipt("pending", f"no answer within {CALL_SECONDS} s")
        except aiohttp.ClientError as error:
            return Receipt("pending", f"no answer: {type(error).__name__}")

    async def close(self) -> None:
        await self._session.close()


def _seconds(retry_after: str) -> float:
    try:
        date = parsedate_tz(retry_after)
        seconds = mktime_tz(date) - time.time() if date else int(retry_after)
    except (ValueError, OverflowError):
        return 0
    return min(max(seconds, 0), _LONGEST_RETRY_AFTER)
