"""The HTTP protocol that the ingress and the API are served with."""

import asyncio
from typing import Any, cast

import httptools
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol, RequestResponseCycle


class _JoiningTransport:
    """One answer's transport, which holds the head back until the body comes: one packet costs half as much as two."""

    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._head: bytes | None = None
        self.is_closing = transport.is_closing

    def write(self, data: bytes) -> None:
        if self._head is None:
            self._head = data
        else:
            self._transport.write(self._head + data)
            self._head = b""

    def close(self) -> None:
        if self._head and not self.is_closing():
            self.write(b"")
        self._transport.close()


class HttpProtocol(HttpToolsProtocol):
    """uvicorn's protocol, but a request that offers an upgrade is served as HTTP/1.1, with its body.

    Java's `HttpClient` and `curl --http2` offer h2c. llhttp then takes the body for the start of the new protocol.
    """

    def data_received(self, data: bytes) -> None:
        self._unset_keepalive_if_required()
        try:
            self._feed(data)
        except httptools.HttpParserError:
            self.logger.warning("Invalid HTTP request received.")
            self.send_400_response("Invalid HTTP request received.")

    def _start_asgi_task(self, cycle: RequestResponseCycle, app: Any) -> None:
        if cycle.scope["method"] != "HEAD" and not cycle.waiting_for_100_continue:  # there a head must go alone
            cycle.transport = cast("asyncio.Transport", _JoiningTransport(cycle.transport))
        super()._start_asgi_task(cycle, app)

    def _should_upgrade(self) -> bool:
        """Have uvicorn start no request from a head that offers any upgrade: `_feed` parses that head again."""
        return True

    def _feed(self, data: bytes) -> None:
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as offer:
                data = self._head_without_offer() + data[offer.args[0] :]
            self.parser = httptools.HttpRequestParser(self)  # the old one may take the connection for closed
            self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # as uvicorn does

    def _head_without_offer(self) -> bytes:
        kept = [b"%s: %s" % header for header in self.headers if header[0] != b"upgrade"]
        if len(kept) == len(self.headers):
            raise httptools.HttpParserError("CONNECT is not served")
        start = b"%s %s HTTP/%s" % (self.parser.get_method(), self.url, self.parser.get_http_version().encode())
        return b"\r\n".join([start, *kept, b"", b""])
