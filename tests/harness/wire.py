"""Requests as bytes on a socket, for what an HTTP client would refuse to send."""

import json
import socket
from contextlib import suppress
from http.client import HTTPResponse
from urllib.parse import urlsplit

from tallyhook.simulator import callback_headers
from tests.harness.site import SECRET

KIB = 1024
START = b"POST /webhooks/shop HTTP/1.1\r\nHost: a\r\n"
CHUNKED = START + b"Transfer-Encoding: chunked\r\n\r\n"

RECEIVED, DUPLICATE, FAILED = (202, "RECEIVED"), (200, "DUPLICATE"), (503, "FAILED")
UNSIGNED, TOO_LARGE = (401, "INVALID_SIGNATURE"), (413, "TOO_LARGE")


def row(answer):
    """An httpx answer as a row of the table."""
    assert answer.is_success or answer.json()["message"]
    return answer.status_code, answer.json()["result"]


def count(site, table):
    return site.sql(f"SELECT count(*) AS n FROM tallyhook.{table}")[0].n


def head(headers):
    return START + "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode() + b"\r\n"


def signed(body, headers=(), secret=SECRET, **signing):
    return head(callback_headers(secret, body, **signing) | {"Content-Length": len(body)} | dict(headers)) + body


def chunk(data):
    return b"%x\r\n%s\r\n" % (len(data), data)


class Line(socket.socket):
    def __init__(self, url, first=b""):
        super().__init__()
        self.settimeout(30)
        self.connect(("127.0.0.1", urlsplit(url).port))
        self.offer(first)

    def offer(self, data):
        """False if the server has hung up."""
        with suppress(ConnectionError):
            self.sendall(data)
            return True
        return False

    def row(self):
        with HTTPResponse(self) as answer:
            answer.begin()
            self.headers = answer.headers
            return answer.status, json.loads(answer.read())["result"]

    def is_hung_up(self):
        with suppress(ConnectionError):
            return self.recv(1) == b""
        return True


def ask(url, request):
    with Line(url, request) as line:
        return line.row()
