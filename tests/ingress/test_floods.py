"""A real ingress process, with its real limits and a cap on its memory, under floods far larger than that cap."""

import itertools
import resource
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import psutil
import pytest

from tests.harness.bodies import funds
from tests.harness.wire import CHUNKED, KIB, RECEIVED, START, Line, ask, chunk, count, head, signed

HEADROOM = 96 * KIB * KIB
FLOODS = {
    "idle": (3500, b""),
    "unsigned, then idle": (3500, signed(b"{}", {"X-Long": "x" * 30 * KIB}, secret="guess")),
    "unfinished headers": (1000, START + b"Long: " + b"x" * 128 * KIB),
    "slow bodies": (600, head({"Content-Length": 256 * KIB}) + bytes(250 * KIB)),
    "oversized bodies": (100, head({"Content-Length": 10**9}) + bytes(1024 * KIB)),
    "endless chunks": (100, CHUNKED + chunk(bytes(64 * KIB)) * 16),
    "pipelined": (50, b"GET /readyz HTTP/1.1\r\n\r\n" * 5000),
}


@pytest.fixture
def many_files():
    before = resource.getrlimit(resource.RLIMIT_NOFILE)
    if not hasattr(resource, "prlimit") or before[1] < 12_000:
        pytest.skip("needs Linux, to cap a running process, and 12,000 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (12_000, before[1]))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, before)


@pytest.mark.usefixtures("many_files")
def test_signed_callbacks_are_stored_through_floods_under_a_cap_on_memory(site):
    ingress, done, numbers = site.serve("ingress"), threading.Event(), itertools.count()
    process = psutil.Process(ingress.pid)

    def send_one():
        with Line(ingress.url, signed(funds(str(next(numbers))))) as line:
            assert line.row() == RECEIVED

    def keep_sending():
        for _ in range(5000):
            if done.wait(0.02):
                return
            send_one()

    send_one()
    assert ask(ingress.url, b"GET /readyz HTTP/1.1\r\n\r\n") == (200, "OK")
    cap = process.memory_info().data + HEADROOM
    resource.prlimit(ingress.pid, resource.RLIMIT_DATA, (cap, cap))

    with ThreadPoolExecutor() as pool, ExitStack() as open_lines:
        sender = pool.submit(keep_sending)
        try:
            for name, (clients, request) in FLOODS.items():
                for number in range(clients):
                    open_lines.enter_context(Line(ingress.url, request))
                    if number % 500 == 0:
                        send_one()  # which also keeps the flood from outrunning the kernel's backlog
                send_one()
                assert process.num_fds() < 3200, name
        finally:
            done.set()
        sender.result()
    assert count(site, "notifications") == next(numbers)
    assert '"level":"error"' not in ingress.log.read_text()
