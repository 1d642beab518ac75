"""Blocking HTTP requests to the local stack's own servers."""

import asyncio
from collections.abc import Mapping
from typing import NamedTuple

import aiohttp

from tallyhook.local.processes import LocalError


class Answer(NamedTuple):
    status: int
    text: str


class NoAnswer(LocalError):
    """The server could not be reached, or did not answer in time."""


def request(
    method: str, url: str, body: bytes | None = None, headers: Mapping[str, str] | None = None, timeout: float = 30
) -> Answer:
    async def exchange() -> Answer:
        limit = aiohttp.ClientTimeout(total=timeout)
        async with aiohttp.request(method, url, data=body, headers=headers, timeout=limit) as response:
            return Answer(response.status, await response.text())

    try:
        return asyncio.run(exchange())
    except (aiohttp.ClientError, TimeoutError) as error:
        raise NoAnswer(f"{url} did not answer: {type(error).__name__}") from None
