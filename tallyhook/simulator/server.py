"""Serving from a background thread, with connections that a handler can cut."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from email.utils import formatdate

from starlette.types import ASGIApp
from uvicorn import Config
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol
from uvicorn.server import ServerState


class _CuttableProtocol(HttpToolsProtocol):
    """ASGI has no way to drop a connection without answering, so the handler gets the transport."""

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self.scope["state"]["transport"] = self.transport
        self.server_state.default_headers = [(b"date", formatdate(usegmt=True).encode())]


@asynccontextmanager
async def listening(app: ASGIApp, host: str, port: int) -> AsyncIterator[int]:
    """Unlike `uvicorn.Server`, this stops at once, cutting the calls that hang on purpose."""
    config = Config(app, log_config=None, ws="none", proxy_headers=False, timeout_keep_alive=120)
    config.load()
    state = ServerState()

    def connection() -> asyncio.Protocol:
        protocol = _CuttableProtocol(config, state, {})
        protocol.access_log = False
        return protocol

    server = await asyncio.get_running_loop().create_server(connection, host, port, backlog=1024)
    try:
        yield server.sockets[0].getsockname()[1]
    finally:
        server.close()
        while state.connections or state.tasks:
            for open_connection in list(state.connections):
                open_connection.transport.abort()
            await asyncio.sleep(0.001)


@contextmanager
def in_thread(serve: Callable[[], AbstractAsyncContextManager[int]]) -> Iterator[int]:
    """Keeps `serve()` entered on an event loop of its own, and gives its port or raises its error."""
    started: Future[int] = Future()
    stop: Future[None] = Future()

    async def main() -> None:
        try:
            async with serve() as port:
                started.set_result(port)
                await asyncio.wrap_future(stop)
        except Exception as error:
            if started.done():
                raise
            started.set_exception(error)

    thread = threading.Thread(target=lambda: asyncio.run(main()), name="simulator", daemon=True)
    thread.start()
    try:
        yield started.result()
    finally:
        stop.set_result(None)
        thread.join()
