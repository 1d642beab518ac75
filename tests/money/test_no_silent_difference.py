"""A seeded history of faults, outages, days and operators. Every order ends with the platform's status, or a case.

The oracle is the simulator's books. TALLYHOOK_LOCAL_ORDERS and TALLYHOOK_LOCAL_SEED make a longer or another run.
"""

import os
import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from typing import get_args

import pytest
from tenacity import wait_none

from tallyhook.simulator import PASSING_FAULTS, Faults, Quirks
from tallyhook_shared.cases.actions import Actor
from tallyhook_shared.domain.orders import TRANSFER_ALL_DIRECTIONS, Direction
from tallyhook_shared.errors import Refused
from tallyhook_shared.maintenance.verification import CHECKS, LedgerFilter
from tallyhook_shared.orders.new_orders import OrderRequest, ReversalRequest
from tallyhook_shared.platform.client import PlatformClient
from tallyhook_workers.periodic_jobs import run_due_jobs
from tests.harness import operators
from tests.harness.acting import act
from tests.harness.saves import save_one
from tests.harness.site import PRODUCTION

ORDERS = int(os.environ.get("TALLYHOOK_LOCAL_ORDERS", 240))
SEED = int(os.environ.get("TALLYHOOK_LOCAL_SEED", 1))
ROUNDS = 12
HOUR, DAY = 3600, 86_400
USERS = [f"user-{number}" for number in range(ORDERS // 8)]
BROKEN = Faults(outage=0.4, garbage=0.4, lost_answer=0.3, lost_request=0.5, rate_limit=0.05, lost_callback=1)
QUIRKS = [
    "own_order_numbers",
    "missing_order_is_6101",
    "opposite_reversal_direction",
    "refused_creates_run",
    "long_amounts",
    "repeats_refused",
    "http_error_statuses",
    "original_callback_first",
    "funding_callbacks",
    "production_unnamed",
    "failed_funding_amount_zero",
    "list_without_total",
    "list_repeats_rows",
]


class History:
    """Drives one site. Each method is one thing that can happen, and `done` counts those that took effect."""

    def __init__(self, site, dice):
        self.site, self.platform, self.dice = site, site.platform, dice
        self.saved, self.late_calls, self.cancelled = [], [], set()
        self.done = Counter()
        self.platform.callback_url = site.callback_url

    def run(self):
        size = ORDERS // ROUNDS
        for number in range(ROUNDS):
            self.change_the_weather(number)
            self.save_orders(size)
            self.save_reversals(size // 4)
            self.operate(size // 5)
            if number % 6 == 4:
                with self.platform.refusing_connections():
                    self.wait(0, 660)
            self.wait(0, 5, 40)
            self.operate(size // 3)
            self.wait(self.dice.choice([0, 660]))
            self.operate(size // 3)
            self.wait(*[[HOUR], [HOUR, DAY], [60], [HOUR, 3 * DAY]][number % 4])
            self.decide_on_the_platform(0.25)
        self.platform.faults = Faults(lost_callback=1)
        self.operate(size)
        self.wait(5, HOUR, DAY)
        self.decide_on_the_platform(0.5)
        self.wait(HOUR, DAY, DAY)

    # The merchant.

    def save_orders(self, count):
        with self.site.database.transaction() as connection:
            requests = [self._order() for _ in range(count)]
            for request in requests:
                save_one(connection, self.site.settings, PRODUCTION, request)
        for request in (each for each in requests if not each.submit):
            if (luck := self.dice.random()) < 0.55:
                self._call_the_platform(request)
            elif luck < 0.85:  # it is abandoned, and half of the time a call turns up after all
                self._attempt("abandon", self._abandon, request.order_no)
                self.late_calls += [request] * (luck < 0.7)

    def save_reversals(self, count):
        originals = self._numbers("status = 'SUCCESS' AND direction IN ('IN', 'OUT')")
        for original in self.dice.sample(originals, min(count, len(originals))):
            request = ReversalRequest(f"R-{len(self.saved)}", original, "a mistake", self.dice.random() < 0.8)
            with suppress(Refused), self.site.database.transaction() as connection:
                save_one(connection, self.site.settings, PRODUCTION, request)
                self.saved.append(request.order_no)

    def _order(self):
        self.saved.append(number := f"T-{len(self.saved)}")
        direction = self.dice.choice(["IN", "OUT", *get_args(Direction)])
        takes_all = direction in TRANSFER_ALL_DIRECTIONS and self.dice.random() < 0.1
        amount = None if takes_all else Decimal(self.dice.randrange(1, 5000)).scaleb(-2)
        return OrderRequest(number, self.dice.choice(USERS), direction, "USDT", amount, self.dice.random() < 0.6)

    def _call_the_platform(self, order):
        amount = order.amount and order.amount + (self.dice.random() < 0.15)  # a bug sends another amount
        status = self.dice.choice([None, "PROCESSING"])
        self.platform.create_order(order.order_no, order.user_id, order.direction, amount, status=status)

    def _abandon(self, site, order_no):
        act(site, "abandon", Actor("backend", "refused", "token"), order_no=order_no)

    # The operators, who choose without looking at the platform, and so are often wrong.

    def operate(self, count):
        undecided = self._numbers("status IN ('PENDING', 'DEAD')")
        cases = [row.id for row in self.site.sql("SELECT id FROM tallyhook.cases WHERE closed_at IS NULL ORDER BY id")]
        for _ in range(count):
            order_no = self.dice.choice(undecided if undecided and self.dice.random() < 0.7 else self.saved)
            action = self.dice.choices(["settle", "resend", "cancel", "abandon", "dismiss"], [6, 3, 2, 1, 1])[0]
            if action == "settle":
                self.settle(order_no)
            elif action == "dismiss" and cases:
                self._attempt(action, operators.dismiss, self.dice.choice(cases))
            elif action == "resend":
                self._attempt(action, operators.resend, order_no)
            elif action == "abandon":
                self._attempt(action, self._abandon, order_no)
            elif action == "cancel" and self._attempt(action, operators.cancel, order_no):
                self.cancelled.add(order_no)

    def settle(self, order_no, name="settle"):
        status = self.dice.choice(["FAILED", "FAILED", "FAILED", "SUCCESS", "SUCCESS", "REVERSED"])
        if not self._attempt(name, operators.settle, order_no, status):
            self._attempt(name, operators.settle, order_no, status, "7")  # a transfer-all needs an amount

    def _attempt(self, name, action, *arguments):
        try:
            action(self.site, *arguments)
        except Refused:
            return False
        self.done[name] += 1
        return True

    # The platform, and time.

    def change_the_weather(self, number):
        lasting = replace(PASSING_FAULTS, lost_callback=0.5, dead_forever=0.1, unrequested_reversal=0.03)
        self.platform.faults = replace(BROKEN if number % 4 == 1 else lasting, seed=SEED)
        self.platform.quirks = Quirks(**{name: self.dice.random() < 0.4 for name in QUIRKS})
        self.done["limit"] += "sending_paused" in self.site.case_kinds(params={"kind": "sending_paused"})
        self.done["resume"] += operators.resume(self.site)
        if number % 6 == 2:
            self.done["pause"] += operators.pause(self.site)

    def decide_on_the_platform(self, share):
        for order in self.platform.orders():
            if order.undecided and self.dice.random() < share:
                self.platform.finish(order.order_no, self.dice.choice(["SUCCESS", "SUCCESS", "FAILED"]))

    def wait(self, *waits):
        for seconds in waits:
            if seconds:
                while self.late_calls:
                    self._call_the_platform(self.late_calls.pop())
                self.platform.wait_until_idle()
                self.site.pass_time(seconds)
                self.platform.pass_time(seconds)
            if seconds >= HOUR:
                run_due_jobs(self.site.database, self.site.settings)
            for _ in range(3):  # a circuit breaker that opens meanwhile would hold the rest up until the next wait
                self.site.sql("UPDATE tallyhook.channels SET closed_until = now()")
                self.site.work("funds", "platform")
                if not self.site.sql("SELECT FROM tallyhook.tasks WHERE due_at < now() - interval '1 s' LIMIT 1"):
                    break

    def _numbers(self, where):
        return [
            row.order_no for row in self.site.sql(f"SELECT order_no FROM tallyhook.orders WHERE {where} ORDER BY id")
        ]


def problems(history):
    """Yields what breaks the promise, and what claims more or less certainty than the platform has given."""
    site, theirs = history.site, {order.order_no: order for order in history.platform.orders()}
    ours = {row.id: row for row in site.sql("SELECT * FROM tallyhook.orders")}
    cases = site.sql("SELECT * FROM tallyhook.cases WHERE cause IS NOT NULL")  # open or dismissed
    with_case = {case.order_no for case in cases if case.kind != "unrequested_reversal"}
    reversed_unasked = {case.order_no for case in cases if case.kind == "unrequested_reversal"}
    accused = {case.order_no for case in cases if case.kind == "contradiction" and not case.closed_at}
    said_undecided = {case.order_no for case in cases if case.cause.endswith(":undecided")}
    reversed_here = {row.original_id for row in ours.values() if row.original_id and row.status == "SUCCESS"}

    for order in ours.values():
        there, has_case = theirs.get(order.order_no), order.order_no in with_case
        if order.order_no in history.cancelled and there:
            yield f"{order.order_no} was cancelled, and sent"
        has_result = not (there and there.undecided)
        if order.confirmation == "unconfirmed" and has_result and not order.original_id:
            yield f"{order.order_no} is still asked for, though the platform has given its last word"
        if order.settled and order.order_no in said_undecided:
            yield f"{order.order_no} was settled, and has a case only because the platform is undecided"
        if order.status in ("PENDING", "DEAD"):
            if not has_case:
                yield f"{order.order_no} is undecided, with no case"
        elif order.original_id:  # the platform shows a reversal only through its original
            original = ours[order.original_id].order_no
            is_reversed = original in theirs and theirs[original].status == "REVERSED"
            ran_unseen = there and there.status == "SUCCESS" and order.original_id not in reversed_here
            if order.status == "SUCCESS" and not is_reversed and not has_case:
                yield f"the reversal {order.order_no} never ran, and has no case"
            if ran_unseen and not has_case and original not in with_case | reversed_unasked:
                yield f"the reversal {order.order_no} ran, and has no case"
        elif there and there.undecided and order.settled:  # the one exception
            if order.confirmation is None and not has_case:
                yield f"{order.order_no} passes for confirmed, and the platform has no result"
        elif order.status != (there.status if there else "FAILED"):
            if not has_case:
                yield f"{order.order_no} is {order.status} here and {there and there.status} there, with no case"
        elif there and there.status != "FAILED" and there.amount != order.amount:
            if not has_case:
                yield f"{order.order_no} is for {order.amount} here and {there.amount} there, with no case"
        elif order.order_no in accused and not order.settled:
            yield f"{order.order_no} agrees with the platform, and has an open contradiction"


@pytest.mark.timeout(max(400, ORDERS // 3))
def test_every_order_ends_with_the_platforms_status_or_with_a_case(new_site, monkeypatch):
    limits = {"orders_per_hour": ORDERS // ROUNDS * 2 // 3, "confirm_above": "40"}
    production = {"destinations": None, "limits": limits}
    site = new_site(shop={"wallet": "external", "production": production, "simulated": None})
    history, call = History(site, random.Random(SEED)), PlatformClient.call

    async def call_while_an_operator_settles(client, request):
        answer = await call(client, request)
        order_no = request.fields.get("agentOrderNo") or request.fields.get("orderNo")
        if order_no and site.platform.faults.seed and history.dice.random() < 0.02:
            history.settle(order_no, "settle under a call")
        return answer

    monkeypatch.setattr(PlatformClient, "call", call_while_an_operator_settles)
    monkeypatch.setattr("tallyhook_shared.platform.client.wait_random_exponential", lambda **_: wait_none())

    history.run()

    assert list(problems(history)) == []
    assert site.platform.numbers_seen() <= set(history.saved)
    with site.database.transaction(long=True) as connection:
        assert [each for check in CHECKS for each in check(connection, LedgerFilter())] == []
    actions = {"settle", "settle under a call", "resend", "cancel", "abandon", "dismiss", "pause", "resume", "limit"}
    assert set(+history.done) == actions
    print(len(history.saved), "orders and reversals;", dict(history.done))
