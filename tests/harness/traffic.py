"""Orders, callbacks and warnings against a `Site`, from threads, judged by the drill's checker."""

import itertools
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import psycopg

from tallyhook.local.processes import wait_until
from tallyhook_shared.errors import Unavailable
from tests.harness import bodies
from tests.harness.checker import check
from tests.harness.evidence import Delivery, Evidence, Message, Saved

_MOST_ITEMS = 5000


class Traffic:
    """Runs inside a `with`. Each request is repeated until it is accepted, so none is in doubt at the end."""

    def __init__(self, site):
        self.evidence = Evidence()
        self._site = site
        self._numbers = itertools.count(1)
        self._stopping = threading.Event()
        self._pool = ThreadPoolExecutor(5)

    def __enter__(self):
        self._site.platform.callback_url = self._site.callback_url
        deposit = {"reference": "deposit", "user_id": "user-1", "amount": "100000", "reason": "a deposit"}
        self._save("/adjustments", deposit, self.evidence.deposits)
        steps = (self._warn, self._warn, self._order, self._order, self._work)
        self._threads = [self._pool.submit(self._repeat, step) for step in steps]
        return self

    def __exit__(self, *_):
        self._stopping.set()
        self._pool.shutdown()
        for thread in self._threads:
            thread.result()

    def wait_for_more(self, count):
        """Until this many more warnings have been acknowledged, orders saved and messages received."""

        def counts():
            acknowledged = sum(delivery.acknowledged for delivery in self.evidence.deliveries)
            return acknowledged, len(self.evidence.orders), len(self._site.backend.requests)

        def grown():
            for thread in self._threads:
                assert not thread.done(), thread.result()
            return all(now >= then + count for now, then in zip(counts(), before, strict=True))

        before = counts()
        wait_until(grown, "traffic to flow", timeout=60)

    def broken_promises(self, database_url):
        """Works off what is left, without waiting out any backoff, and checks it all."""
        site, evidence = self._site, self.evidence
        site.platform.wait_until_idle()
        with psycopg.connect(database_url, autocommit=True) as database:

            def is_worked_off():
                site.work()
                return not database.execute("UPDATE tallyhook.tasks SET due_at = now()").rowcount

            wait_until(lambda: is_worked_off() and site.platform.status()["idle"] and is_worked_off(), "the queue", 60)
        evidence.deliveries += [Delivery(**vars(attempt)) for attempt in site.platform.attempts()]
        evidence.messages = [Message(each.headers["webhook-id"], each.body, 0) for each in site.backend.requests]
        evidence.platform_orders = [vars(order) for order in site.platform.orders()]
        evidence.platform_accounts = [vars(account) for account in site.platform.accounts()]
        return [line for broken in check(database_url, evidence).findings.values() for line in broken]

    def _repeat(self, step):
        for _ in range(_MOST_ITEMS):
            if self._stopping.wait(0.02):
                return
            step()

    def _warn(self):
        number = next(self._numbers)
        key, body = f"liquidation.warning:{number}", bodies.warning(number)

        def is_acknowledged():
            self.evidence.deliveries.append(delivery := Delivery(key, body, 0, self._site.send(body).status_code))
            return delivery.acknowledged

        wait_until(is_acknowledged, f"{key} to be acknowledged", timeout=60)

    def _order(self):
        number = next(self._numbers)
        direction = ("IN", "OUT", "PARTNER_TO_FUNDING")[number % 3]
        order = {"order_no": f"order-{number}", "user_id": "user-1", "direction": direction, "amount": f"0.{number}1"}
        self._save("/orders", order | {"submit": True}, self.evidence.orders)

    def _save(self, path, fields, record):
        def is_saved():
            answer = self._site.api("POST", path, fields)
            assert answer.status_code in (200, 201, 503), answer.text
            return answer.is_success

        wait_until(is_saved, f"{fields} to be saved", timeout=60)
        record.append(Saved("production", fields, 0, time.time()))

    def _work(self):
        for lane in ("funds", "warnings", "platform", "messages"):
            with suppress(Unavailable):
                self._site.worker.run_pass(lane)
