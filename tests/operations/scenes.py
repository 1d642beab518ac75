"""Situations that operators act in."""

import time

from tallyhook.simulator import Step
from tests.harness import bodies


def lose(site, *order_nos, **fields):
    """Saves orders whose one send is lost, and lets their time for sending end."""
    for order_no in order_nos:
        site.platform.script(Step(lost=True, runs=False), order_no=order_no)
        site.save(order_no, submit=True, **fields)
    site.work("platform")
    site.pass_time(601)
    site.work("platform")


def send_late(site, *late):
    for body in late:
        assert site.send(body, timestamp=int(time.time()) - 1000).json()["result"] == "STALE_TIMESTAMP"
    site.work("funds")


def give_up_messages(site, count):
    """Has the backend refuse this many warnings for three days. One case stands for them all."""
    site.backend.status = 500
    site.deliver(*map(bodies.warning, range(count)))
    for _ in range(count):  # a destination that is down gets one probe at a time
        site.pass_time(4 * 86_400)
        site.work()
        if site.sql("SELECT count(*) FROM tallyhook.messages WHERE state = 'failed'") == [(count,)]:
            break
    site.backend.status = 200
