"""The shipped nginx configuration, in front of stand-in replicas that fail on request."""

import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest

from tallyhook.local.processes import HOST, free_port, wait_until
from tests.harness.nginx import Nginx

LIMIT = 256 * 1024


class Replica(BaseHTTPRequestHandler):
    """X-Plan says what the first and the second replica to see a request do with it."""

    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        copies = self.server.seen.setdefault(self.path, [])
        copies.append((self.server.server_port, body))
        action = self.headers.get("X-Plan", "202").split()[len(copies) - 1]
        if action == "freeze":
            self.rfile.read(1)
        elif action != "drop":
            self.send_response(int(action))
            self.send_header("Content-Length", "0")
            self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def seen():
    return {}


@pytest.fixture(scope="module")
def replicas(seen):
    servers = [ThreadingHTTPServer((HOST, 0), Replica) for _ in range(2)]
    for server in servers:
        server.seen = seen
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
    yield [server.server_port for server in servers]
    for server in servers:
        server.shutdown()
        server.server_close()


@pytest.fixture(scope="module")
def nginx(tmp_path_factory, replicas):
    with Nginx(tmp_path_factory.mktemp("nginx"), replicas) as server:
        yield server


@pytest.fixture(scope="module")
def client(nginx):
    with httpx.Client(base_url=nginx.url, trust_env=False, timeout=30) as client:
        yield client


@pytest.mark.parametrize("path", ["/webhooks/shop", "/webhooks/shop/"])
def test_the_largest_callback_reaches_a_replica_byte_for_byte(client, seen, path):
    body = bytes(range(256)) * 1024
    assert client.post(path, content=body).status_code == 202
    assert [copy for _, copy in seen[path]] == [body]


@pytest.mark.parametrize("path", ["/", "/metrics", "/readyz", "/console", "/webhooks/", "/webhooks/%2e%2e/readyz"])
def test_only_the_callback_route_is_public(client, seen, path):
    assert client.post(path).status_code == 404
    assert path not in seen


def test_the_callback_route_takes_only_post(client):
    answer = client.get("/webhooks/shop")
    assert (answer.status_code, answer.headers["Allow"]) == (405, "POST")


@pytest.mark.parametrize("chunked", [False, True])
def test_an_oversized_body_is_refused_as_the_ingress_would(client, seen, chunked):
    body = b"x" * (LIMIT + 1)
    answer = client.post("/webhooks/large", content=iter([body]) if chunked else body)
    assert (answer.status_code, answer.json()["result"]) == (413, "TOO_LARGE")
    assert answer.headers["Content-Type"] == "application/json"
    assert "/webhooks/large" not in seen


@pytest.mark.parametrize("fault", ["drop", "503"])
def test_a_post_that_one_replica_fails_goes_to_the_other(client, seen, replicas, fault):
    assert client.post(f"/webhooks/{fault}", content=b"{}", headers={"X-Plan": f"{fault} 202"}).status_code == 202
    assert sorted(seen[f"/webhooks/{fault}"]) == sorted((port, b"{}") for port in replicas)


def test_a_refusal_is_not_repeated(client, seen):
    assert client.post("/webhooks/refused", headers={"X-Plan": "409 202"}).status_code == 409
    assert len(seen["/webhooks/refused"]) == 1


def test_an_outage_of_both_replicas_is_a_503_and_is_not_held_against_them(client):
    answer = client.post("/webhooks/outage", headers={"X-Plan": "drop drop"})
    assert (answer.status_code, answer.json()["result"]) == (503, "FAILED")
    assert client.post("/webhooks/after-outage").status_code == 202


def test_a_stopped_replica_costs_no_request(tmp_path, replicas):
    with Nginx(tmp_path, [free_port(), replicas[0]]) as nginx, httpx.Client(trust_env=False) as client:
        assert {client.post(f"{nginx.url}/webhooks/half-{n}").status_code for n in range(4)} == {202}


def test_neither_a_frozen_replica_nor_a_silent_client_is_waited_for(nginx, client):
    def silent_after(start):
        with socket.create_connection((HOST, nginx.port), timeout=30) as connection:
            connection.sendall(start)
            try:
                return connection.recv(100)
            except ConnectionResetError:
                return b""

    head = b"POST /webhooks/slow HTTP/1.1\r\nHost: a\r\n"
    with ThreadPoolExecutor() as pool:
        silent = pool.map(silent_after, [head, head + b"Content-Length: 9\r\n\r\n{"])
        assert client.post("/webhooks/frozen", headers={"X-Plan": "freeze 202"}).status_code == 202
        assert list(silent) == [b"", b""]


def test_no_signature_reaches_the_log(nginx, client):
    client.post("/webhooks/logged", headers={"X-Agent-Signature": "5ec2e7" * 8, "X-Plan": "drop 202"})
    wait_until(lambda: '"path":"/webhooks/logged"' in nginx.log.read_text(), "the access log")
    assert "5ec2e7" not in nginx.log.read_text()
