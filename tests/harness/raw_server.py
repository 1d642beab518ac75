"""A server that answers with the very bytes that a test gives it."""

import socket
import threading
from contextlib import contextmanager, suppress

from tallyhook_shared.platform.requests import Request

SEND = Request("transfer", {"agentOrderNo": "WD-1"}, is_send=True)
SUCCESS = b'{"code": 0, "orderStatus": "SUCCESS"}'


@contextmanager
def server(*replies, tls=None):
    """Takes one reply for each request: bytes to write, or a function of the socket, after which it is closed."""
    requests, waiting = [], list(replies)

    def serve(listener):
        with suppress(OSError):
            while True:
                plain, _ = listener.accept()
                with suppress(OSError), tls.wrap_socket(plain, server_side=True) if tls else plain as connection:
                    converse(connection)

    def converse(connection):
        while request := connection.recv(65536):
            while request.startswith(b"POST") and not request.endswith(b"}"):
                request += connection.recv(65536)
            requests.append(request)
            if callable(reply := waiting.pop(0)):
                reply(connection)
                return
            connection.sendall(reply)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=serve, args=[listener], daemon=True).start()
        yield f"127.0.0.1:{listener.getsockname()[1]}", requests
        with suppress(OSError):
            listener.shutdown(socket.SHUT_RDWR)


def response(body=SUCCESS, status="200 OK", header="Server: test"):
    return f"HTTP/1.1 {status}\r\n{header}\r\nContent-Length: {len(body)}\r\n\r\n".encode() + body


def hang_up(_connection):
    pass
