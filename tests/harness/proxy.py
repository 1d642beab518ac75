"""A TCP proxy that can fall silent: its connections stay open, and nothing more comes out of them."""

import socket
import socketserver
import threading
from contextlib import suppress
from select import select


class Proxy(socketserver.ThreadingTCPServer):
    daemon_threads = True

    def __init__(self, port, *, silent=False):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.port, self.silent, self.swallowed = port, self.server_address[1], silent, 0
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(socketserver.BaseRequestHandler):
    def handle(self):
        with suppress(OSError), socket.create_connection(("127.0.0.1", self.server.target)) as server:
            other, dead = {self.request: server, server: self.request}, False
            while readable := select(list(other), [], [], 60)[0]:
                if not (data := readable[0].recv(65536)):
                    return
                if dead := dead or self.server.silent:
                    self.server.swallowed += len(data)
                else:
                    other[readable[0]].sendall(data)
