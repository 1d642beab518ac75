"""The default HTTP client of each common language saves an order, delivers a callback and steers the simulator."""

import json
import shutil
import subprocess
import sys
from http.client import HTTPResponse

import pytest

from tallyhook.simulator import callback_headers
from tests.harness.bodies import funds
from tests.harness.site import SECRET, TOKENS
from tests.harness.wire import RECEIVED, Line, chunk, head, signed

# Each program takes a URL, a body and header lines, makes one POST, and prints the answer's status.
JAVA = """
import java.net.URI;
import java.net.http.*;

class Post {
    public static void main(String[] args) throws Exception {
        var request = HttpRequest.newBuilder(URI.create(args[0])).POST(HttpRequest.BodyPublishers.ofString(args[1]));
        for (int i = 2; i < args.length; i++) request.headers(args[i].split(": ", 2));
        var answer = HttpClient.newHttpClient().send(request.build(), HttpResponse.BodyHandlers.ofString());
        System.out.println(answer.statusCode());
    }
}
"""
NODE = """
const [url, body, ...lines] = process.argv.slice(1);
fetch(url, {method: "POST", body, headers: lines.map(line => line.split(": "))}).then(it => console.log(it.status));
"""
PYTHON = """
import sys, urllib.request
url, body, *lines = sys.argv[1:]
print(urllib.request.urlopen(urllib.request.Request(url, body.encode(), dict(it.split(": ") for it in lines))).status)
"""
CURL = ["curl", "--silent", "--output", "/dev/null", "--write-out", "%{http_code}"]
CLIENTS = {
    "java": ["java", "-XX:TieredStopAtLevel=1", "Post.java"],
    "node": ["node", "-e", NODE],
    "urllib": [sys.executable, "-c", PYTHON],
    "curl": CURL,
    "curl offering h2c": [*CURL, "--http2"],
    "curl in chunks": [*CURL, "--http2", "-H", "Transfer-Encoding: chunked", "-H", "Expect: 100-continue"],
    "HTTP 1.0": [*CURL, "--http1.0"],
}
OFFER = {"Connection": "Upgrade, HTTP2-Settings", "Upgrade": "h2c", "HTTP2-Settings": "AAEAAEAA"}
ORDER = {"order_no": "WD-1", "user_id": "user-1", "direction": "OUT", "amount": "25.5", "submit": False}


@pytest.mark.parametrize("command", CLIENTS.values(), ids=CLIENTS)
def test_a_real_client_saves_an_order_and_delivers_its_callback(site, tmp_path, command):
    needed = "javac" if command[0] == "java" else command[0]
    if not (program := shutil.which(needed) and shutil.which(command[0])):
        pytest.skip(f"{needed} is not installed")
    (tmp_path / "Post.java").write_text(JAVA)

    def post(url, body, headers):  # with whatever Content-Type the client chooses
        rest = [body, *(f"{name}: {value}" for name, value in headers.items() if name.lower() != "content-type")]
        if command[0] == "curl":
            rest = ["--data-binary", body, *(f"-H{line}" for line in rest[1:])]
        return int(subprocess.check_output([program, *command[1:], url, *rest], cwd=tmp_path, env={}, timeout=60))

    token, callback = {"Authorization": f"Bearer {TOKENS['production']}"}, funds("WD-1")
    assert post(f"{site.api_url}/v1/production/orders", json.dumps(ORDER), token) == 201
    assert post(site.callback_url, callback.decode(), callback_headers(SECRET, callback)) == 202
    site.work()
    assert site.balance() == ("25.5", "0")
    assert post(f"{site.platform.url}/_simulator/users", '{"user_id": "user-2"}', {}) == 200


def test_a_callback_that_offers_an_upgrade_is_read_however_it_is_framed(site):
    body = funds("C")
    in_chunks = head(callback_headers(SECRET, body) | OFFER | {"Transfer-Encoding": "chunked"})
    requests = [
        [signed(funds("A"), OFFER)],
        [bytes([byte]) for byte in signed(funds("B"), OFFER | {"Upgrade": "websocket"})],
        [in_chunks, chunk(body[:9]), chunk(body[9:]) + chunk(b"")],
        [signed(funds("D"), OFFER | {"Connection": "Upgrade, close"})],
    ]
    with Line(site.ingress_url) as line:
        for pieces in requests:
            assert all(map(line.offer, pieces))
            assert line.row() == RECEIVED
        assert line.is_hung_up()


def test_the_served_api_reads_the_body_of_such_a_request_as_a_body_and_never_as_a_request(site):
    inner = b"GET /healthz HTTP/1.1\r\nHost: a\r\n\r\n"
    outer = head(OFFER | {"Content-Length": len(inner)}) + inner
    with Line(site.serve("api").url, outer) as line:
        statuses = []
        for following in b"CONNECT a:1 HTTP/1.1\r\n\r\n", b"":
            with HTTPResponse(line) as answer:
                answer.begin()
                answer.read()
            statuses.append(answer.status)
            line.offer(following)
    assert statuses == [404, 400]
