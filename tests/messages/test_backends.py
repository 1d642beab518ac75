"""A destination's URL and answer that work with curl work here."""

import re
import shutil
import subprocess
from base64 import b64encode

import pytest
import uvloop

from tallyhook import Message
from tallyhook_shared.settings.destinations import HttpDestination
from tallyhook_workers.destinations.http import HttpSender
from tallyhook_workers.destinations.trial import _send
from tests.harness.raw_server import response, server
from tests.harness.site import WEBHOOK_SECRET

pytestmark = pytest.mark.skipif(not shutil.which("curl"), reason="curl is the reference")

OK = b"HTTP/1.1 200 OK\r\n"
EMPTY = b"Content-Length: 0\r\n\r\n"
ANSWERS = {
    "a header of 10 KB": OK + b"Content-Security-Policy: " + b"a" * 10_000 + b"\r\n" + EMPTY,
    "a header of 90 KB": OK + b"Set-Cookie: a=" + b"b" * 90_000 + b"\r\n" + EMPTY,
    "500 headers": OK + b"Set-Cookie: a=b\r\n" * 500 + EMPTY,
    "early hints": b"HTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK + EMPTY,
    "bare line feeds": b"HTTP/1.1 200\nContent-Length: 0\n\n",
    "a body after 204": b"HTTP/1.1 204 No Content\r\nContent-Length: 2\r\n\r\n{}",
    "a length in characters": OK + "Content-Length: 2\r\n\r\n成功".encode(),
    "a length twice": OK + b"Content-Length: 0\r\n" + EMPTY,
    "a length and chunks": OK + b"Transfer-Encoding: chunked\r\nContent-Length: 2\r\n\r\n2\r\nok\r\n0\r\n\r\n",
    "a space in a name": OK + b"X-Powered-By : PHP\r\n" + EMPTY,
    "an unknown encoding": OK + b"Content-Encoding: br\r\nContent-Length: 2\r\n\r\nok",
}


def send(url, **settings):
    sender = HttpSender(HttpDestination(kind="http", url=url, secrets=[WEBHOOK_SECRET], **settings))
    return uvloop.run(_send(sender, Message.sample("order.updated"), {}))


def curl(url):
    subprocess.run(["curl", "-qgsf", "--noproxy", "*", "-d", "{}", url], check=True, capture_output=True)


@pytest.mark.parametrize("name", ANSWERS)
def test_a_2xx_that_curl_takes_is_delivered(name):
    with server(ANSWERS[name], ANSWERS[name]) as (address, _):
        curl(f"http://{address}/")
        assert send(f"http://{address}/").state == "delivered"


@pytest.mark.parametrize(
    ("answer", "error", "wait"),
    [
        (b"HTTP/1.1 503 Busy\r\nX Y: 1\r\n" + EMPTY, "HTTP 503", 0),
        (b"220 mail.example.com ESMTP\r\n\r\n", "an answer that is not HTTP", 0),
        (b"HTTP/1.1 2000 OK\r\n" + EMPTY, "an answer that is not HTTP", 0),
        (response(b"", "429 Slow", f"Set-Cookie: a={'b' * 10_000}\r\nRetry-After: 1.5"), "HTTP 429", 1.5),
        (response(b"", "429 Slow", "Retry-After: nan"), "HTTP 429", 0),
    ],
    ids=["malformed", "another protocol", "no status", "a long header and a wait", "no number"],
)
def test_any_other_answer_is_a_failure(answer, error, wait):
    with server(answer) as (address, _):
        assert send(f"http://{address}/")[:3] == ("pending", error, wait)


@pytest.mark.parametrize(
    "target",
    [
        "/run?sp=%2Ftriggers%2Fmanual%2Frun&sig=a%2Bb%3D%7e",
        "/a%2fb/%41%3A%40//c;v=1?ids[]=1&q={a|b}&x=100%&y=a+b",
        "/a/../b/./c#fragment",
        "?only=query",
    ],
)
def test_the_path_and_the_query_leave_as_curl_sends_them(target):
    with server(response(), response()) as (address, requests):
        curl(f"http://{address}{target}")
        send(f"http://{address}{target}")
    theirs, ours = (request.split(b"\r\n")[0] for request in requests)
    assert ours == theirs


def test_a_login_and_a_path_outside_ascii_leave_as_utf_8():
    with server(response(), response()) as (address, requests):
        url = f"http://sh%40p:密%E7%A0%81@{address}/回 调"
        curl(url.rpartition("/")[0])
        send(url)
    logins = [re.search(rb"(?i)\nauthorization: Basic (\S+)", request)[1] for request in requests]
    assert logins == [b64encode("sh@p:密码".encode())] * 2
    assert requests[1].startswith(b"POST /%E5%9B%9E%20%E8%B0%83 ")
