"""Servers on real loopback sockets, inside the test's own process."""

import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple

import uvicorn


@contextmanager
def serving(app, **options):
    """Runs an ASGI app, and gives its address."""
    listener = socket.create_server(("127.0.0.1", 0), backlog=1024)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    # By default, uvicorn closes an idle connection at the very moment until which httpx would reuse it.
    options = {"timeout_keep_alive": 75} | options
    server = uvicorn.Server(uvicorn.Config(app, log_config=None, ws="none", timeout_graceful_shutdown=1, **options))
    threading.Thread(target=server.run, args=[[listener]], daemon=True).start()
    try:
        yield url
    finally:
        server.should_exit = True  # it closes the socket and ends by itself, and no test needs to wait for that


class Request(NamedTuple):
    path: str
    headers: dict
    body: bytes
    status: int | None


class Backend(ThreadingHTTPServer):
    """A merchant's backend. It answers with `status` and `headers`; a status of None hangs until it stops."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/tallyhook"
        self.status = 200
        self.headers = {}
        self.requests = []
        self.stopping = threading.Event()
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.stopping.set()
        self.shutdown()
        self.server_close()

    def messages(self, type=None):
        """Those that it accepted, in order."""
        accepted = [json.loads(request.body) for request in self.requests if request.status == 200]
        return [message for message in accepted if type in (None, message["type"])]


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_POST(self):
        body, status = self.rfile.read(int(self.headers["Content-Length"])), self.server.status
        self.server.requests.append(Request(self.path, {k.lower(): v for k, v in self.headers.items()}, body, status))
        if status is None:
            self.server.stopping.wait(60)
            self.close_connection = True
            return
        self.send_response(status)
        for name, value in {**self.server.headers, "Content-Length": "0"}.items():
            self.send_header(name, value)
        self.end_headers()

    def log_message(self, *_):
        pass
