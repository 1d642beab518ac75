"""Orders saved a second through one API process: this checkout, with all controls on, and the last release."""

from collections import defaultdict
from contextlib import ExitStack
from decimal import Decimal
from statistics import median

import orjson
import uvloop

from tests.bench import load
from tests.bench.rig import PLAIN, TOKEN
from tests.bench.workload import USERS

LAST, TODAY, CONTROLLED = "last release", "this checkout", "all controls on"
ORDERS = {LAST: 3000, TODAY: 3000, CONTROLLED: 3000}  # about a second each: short runs in many rounds even out noise
KINDS = {"withdrawals": "OUT", "deposits": "IN"}  # only a deposit has a hold
AMOUNT = "25.5"


def measure(rig, last_release, controlled, scale=1, rounds=7):
    """For each kind of order, the median rates and the median of each round's ratio. It takes two `Variant`s."""
    rates = defaultdict(list)
    with ExitStack() as stack:
        variants = {LAST: last_release, TODAY: PLAIN, CONTROLLED: controlled}
        apis = {name: _Api(stack.enter_context(rig.run(variant=variant))) for name, variant in variants.items()}
        for number in range(rounds):
            for kind, direction in KINDS.items():
                for name in reversed(apis) if number % 2 else apis:  # so that going first favours nobody
                    rates[kind, name].append(apis[name].save(direction, max(20, int(ORDERS[name] * scale))))
        for api in apis.values():
            api.check()

    def ratio(kind, name, base):
        return median(ours / theirs for ours, theirs in zip(rates[kind, name], rates[kind, base], strict=True))

    return {
        kind: {
            **{f"{name}, saves/s": median(rates[kind, name]) for name in variants},
            f"{TODAY} / {LAST}": ratio(kind, TODAY, LAST),
            f"{CONTROLLED} / {TODAY}": ratio(kind, CONTROLLED, TODAY),
        }
        for kind in KINDS
    }


def save_request(order_no, user_id, direction="OUT", *, submit=True):
    """By default Tallyhook is to submit it, because `order_amount` applies only then."""
    order = {"order_no": order_no, "user_id": user_id, "direction": direction, "amount": AMOUNT, "submit": submit}
    return load.post("/v1/production/orders", {"Authorization": f"Bearer {TOKEN}"}, orjson.dumps(order))


class _Api:
    """An API process on its own database. It idles while the others are measured."""

    def __init__(self, run):
        self._run, self._port = run, run.serve("tallyhook", "api").port
        self._saved = dict.fromkeys(KINDS.values(), 0)
        run.sql(
            """
            INSERT INTO tallyhook.balances (user_id, agent_code, environment, currency, available, held)
            SELECT 'user-' || n, 'SHOP01', 'production', 'USDT', 1000000, 0 FROM generate_series(0, %s) AS n
            """,
            (USERS - 1,),
        )
        self.save("IN", load.CONNECTIONS)  # to warm up

    def save(self, direction, count):
        """Save orders whose numbers and users are scattered, and return the rate."""
        numbers = range(self._saved[direction], self._saved[direction] + count)
        self._saved[direction] += count
        requests = [
            save_request(f"S-{n * 7919 % 100003}-{n}-{direction}", f"user-{n * 7919 % USERS}", direction)
            for n in numbers
        ]
        return uvloop.run(load.send(self._port, requests, status=201)).per_second

    def check(self):
        one, deposits, orders = self._run.one, self._saved["IN"], sum(self._saved.values())
        for table, count in (("orders", orders), ("tasks", orders), ("entries", deposits)):
            assert one(f"SELECT count(*) FROM tallyhook.{table}") == count, table
        assert one("SELECT sum(held) FROM tallyhook.balances") == deposits * Decimal(AMOUNT), "the holds are wrong"
