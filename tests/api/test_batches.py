"""Any batch of saves ends as the same requests would in turn. The oracle is a wallet on paper."""

import random
from collections import Counter
from decimal import Decimal
from types import SimpleNamespace

import pytest

from tallyhook_shared.cases.actions import Actor
from tallyhook_shared.domain.orders import OrderName, Report
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Refused
from tallyhook_shared.ledger.adjustments import Adjustment
from tallyhook_shared.orders.books import Books
from tallyhook_shared.orders.new_orders import OrderRequest, ReversalRequest
from tallyhook_shared.orders.saving import Save, SavedAdjustment, save_all
from tests.harness.site import PRODUCTION

SIMULATED = Scope("SHOP01", "simulated")
LIMITS = {"currencies": ["USDT", "USDC"], "order_amount": "7", "adjustment_amount": "7"}  # in production
FROM_WALLET, TO_WALLET = ("IN", "PARTNER_TO_FUNDING"), ("OUT", "FUNDING_TO_PARTNER")


class PaperWallet:
    """A model that takes one request at a time, with rules of its own. A wallet is (environment, user, currency)."""

    def __init__(self, refuses_overdrafts):
        self.refuses_overdrafts = refuses_overdrafts
        self.orders, self.adjustments, self.balances, self.entries = {}, {}, {}, []

    def take(self, scope, request):
        """The code of a refusal, or whether the request is new with what its answer shows."""
        steps = {OrderRequest: self.order, ReversalRequest: self.reversal, Adjustment: self.adjustment}
        return steps[type(request)](scope.environment, request)

    def order(self, env, new):
        asked = env, new.user_id, new.direction, new.currency, new.amount, new.submit
        if known := self.orders.get(new.order_no):
            return self.shown(False, known) if known.asked == asked else "CONFLICT"
        if env == "production" and (new.currency == "BTC" or (new.submit and (new.amount or 0) > 7)):
            return "LIMIT_EXCEEDED"
        wallet = env, new.user_id, new.currency
        if new.direction in FROM_WALLET and not self.move(wallet, "hold", -new.amount, new.amount, new.order_no):
            return "INSUFFICIENT_FUNDS"
        return self.keep(new, asked, wallet, new.direction, new.amount, None)

    def reversal(self, env, new):
        asked, old = (env, new.original_order_no, new.reason, new.submit), self.orders.get(new.original_order_no)
        if known := self.orders.get(new.order_no):
            return self.shown(False, known) if known.asked == asked else "CONFLICT"
        if not old or old.wallet[0] != env:
            return "NOT_FOUND"
        if old.original or old.direction not in ("IN", "OUT") or old.status != "SUCCESS" or old.is_being_reversed:
            return "NOT_REVERSIBLE"
        if old.direction == "OUT":
            if not self.move(old.wallet, "hold", -old.amount, old.amount, old.order_no):
                return "INSUFFICIENT_FUNDS"
            old.version += 1
        old.is_being_reversed = True
        return self.keep(new, asked, old.wallet, old.direction, old.amount, old)

    def adjustment(self, env, new):
        asked, wallet = (new.user_id, new.currency, new.amount, new.by.reason), (env, new.user_id, new.currency)
        if known := self.adjustments.get((env, new.reference)):
            return (False, new.reference, known.after) if known.asked == asked else "CONFLICT"
        if env == "production" and (new.currency == "BTC" or abs(new.amount) > 7):
            return "LIMIT_EXCEEDED"
        if not self.move(wallet, "adjustment", new.amount, 0, new.reference):
            return "INSUFFICIENT_FUNDS"
        self.adjustments[env, new.reference] = SimpleNamespace(asked=asked, after=self.balances[wallet])
        return True, new.reference, self.balances[wallet]

    def succeed(self, order):
        order.status, order.version = "SUCCESS", 2
        if order.direction in FROM_WALLET:
            self.move(order.wallet, "transfer", 0, -order.amount, order.order_no)
        elif order.direction in TO_WALLET:
            self.move(order.wallet, "transfer", order.amount, 0, order.order_no)

    def move(self, wallet, kind, available, held, name):
        had, had_held = self.balances.get(wallet, (0, 0))
        if self.refuses_overdrafts and had + available < 0:
            return False
        self.balances[wallet] = had + available, had_held + held
        self.entries.append((*wallet, kind, name, available, held, *self.balances[wallet]))
        return True

    def keep(self, new, asked, wallet, direction, amount, original):
        order = self.orders[new.order_no] = SimpleNamespace(**new._asdict())
        vars(order).update(asked=asked, wallet=wallet, direction=direction, amount=amount, original=original)
        vars(order).update(status="PENDING", version=1, is_being_reversed=False)
        return self.shown(True, order)

    def shown(self, is_new, order):
        original = order.original and (order.original.order_no, order.original.version)
        return is_new, order.order_no, order.status, order.version, order.amount, order.metadata, original


def shown(outcome):
    if isinstance(outcome, Refused):
        return outcome.code
    if isinstance(outcome, SavedAdjustment):
        return outcome.is_new, outcome.entry.reference, (outcome.entry.available_after, outcome.entry.held_after)
    order, original = outcome.order, outcome.original and (outcome.original.order_no, outcome.original.version)
    return outcome.is_new, order.order_no, order.status, order.version, order.amount, order.metadata, original


def draw(dice, earlier, succeeded):
    """A request that is likely to meet an earlier one: users are few, balances low, and names come back."""
    scope = dice.choices([PRODUCTION, SIMULATED], [5, 1])[0]
    recent = earlier[-dice.choice([3, 60]) :]
    if recent and dice.random() < 0.25:  # a repeat, which may differ in a field that counts or in one that does not
        same_scope, request, _ = dice.choice(recent)
        changes = {"metadata": {"try": "2"}, "user_id": "user-0", "reason": "other", "submit": True, "currency": "USDC"}
        changes |= {"by": Actor("other-token", dice.choice(["a deposit", "other"]), "token")}
        field = dice.choice(request._fields)
        request = request._replace(**{field: changes[field]}) if field in changes else request
        return Save(scope if dice.random() < 0.3 else same_scope, request)
    name = f"N-{len(earlier) - dice.choices([0, 1, 30], [12, 1, 1])[0]}"
    user, currency = f"user-{dice.randrange(2)}", dice.choices(["USDT", "USDC", "BTC"], [12, 1, 1])[0]
    user = user if dice.random() < 0.95 else f"newcomer-{len(earlier)}"
    amount, submit, metadata = Decimal(dice.randint(1, 16)) / 2, dice.random() < 0.5, dice.choice([None, {"try": "1"}])
    kind = dice.choices([OrderRequest, ReversalRequest, Adjustment], [3, 2, 2])[0]
    if kind is Adjustment:
        by = Actor("backend", "a deposit", "token")
        return Save(scope, Adjustment(name, user, currency, amount * dice.choice([1, 1, -1]), by))
    if kind is ReversalRequest:
        original = dice.choice(succeeded[-12:]) if succeeded and dice.random() < 0.8 else f"N-{len(earlier) - 1}"
        return Save(scope, ReversalRequest(name, original, "a mistake", submit, metadata))
    direction = dice.choices([*FROM_WALLET, *TO_WALLET, "FUNDING_TO_CONTRACT"], [8, 1, 4, 1, 1])[0]
    amount = None if direction == "OUT" and dice.random() < 0.2 else amount
    return Save(scope, OrderRequest(name, user, direction, currency, amount, submit, metadata))


@pytest.mark.parametrize(("seed", "wallet"), [(1, "builtin"), (2, "builtin"), (3, "external")])
def test_any_batch_ends_as_its_requests_would_in_turn(new_site, seed, wallet):
    site = new_site(shop={"wallet": wallet, "production": {"limits": LIMITS}})
    dice, paper = random.Random(seed), PaperWallet(refuses_overdrafts=wallet == "builtin")
    earlier, succeeded, seen = [], [], Counter()
    for _ in range(30):
        size = dice.choice([1, 5, 40, 100])
        for _ in range(size):
            earlier.append(draw(dice, earlier, succeeded))
        batch = earlier[-size:]
        with site.database.transaction() as connection:
            outcomes = save_all(connection, site.settings, batch)
        for save, outcome in zip(batch, outcomes, strict=True):
            expected = paper.take(save.scope, save.request)
            assert shown(outcome) == expected, save
            seen[type(save.request), expected if isinstance(expected, str) else expected[0]] += 1
        succeeded += succeed_some(site, paper, dice)

    assert len(seen) == (16 if paper.refuses_overdrafts else 13), "each kind of request must meet each of its ends"
    assert_same_records(site, paper)


def succeed_some(site, paper, dice):
    """Between batches orders succeed, so that there is something to reverse."""
    pending = [each for each in paper.orders.values() if each.status == "PENDING" and each.amount and not each.original]
    chosen = dice.sample(pending, min(6, len(pending)))
    with site.database.transaction() as connection:
        books = Books(connection, site.settings, [OrderName("SHOP01", each.order_no) for each in chosen])
        for order in chosen:
            books.report(OrderName("SHOP01", order.order_no), Report("SUCCESS"), "a callback")
            paper.succeed(order)
        books.write()
    return [order.order_no for order in chosen]


def assert_same_records(site, paper):
    orders = paper.orders.values()
    balances = site.sql("SELECT environment, user_id, currency, available, held FROM tallyhook.balances")
    assert {row[:3]: row[3:] for row in balances} == paper.balances
    assert paper.entries == site.sql("""
        SELECT e.environment, e.user_id, e.currency, kind, coalesce(order_no, reference), available, held,
               available_after, held_after
        FROM tallyhook.entries AS e LEFT JOIN tallyhook.orders AS o ON o.id = order_id ORDER BY e.id""")
    assert site.sql("""
        SELECT order_no, environment, user_id, currency, direction, amount, submit, version, reversal_open, metadata,
               (SELECT order_no AS original FROM tallyhook.orders WHERE id = o.original_id),
               EXISTS (SELECT FROM tallyhook.tasks WHERE subject = o.id),
               (SELECT count(*) FROM tallyhook.messages WHERE order_no = o.order_no)
        FROM tallyhook.orders AS o ORDER BY id""") == [
        (
            *(o.order_no, *o.wallet, o.direction, o.amount, o.submit, o.version, o.is_being_reversed, o.metadata),
            o.original and o.original.order_no,
            o.status == "PENDING",
            o.version - 1 if o.wallet[0] == "production" else 0,  # only production has a destination
        )
        for o in orders
    ]
    logged = site.sql("SELECT environment, substring(detail FROM 'as (.*)[.]') FROM tallyhook.actions ORDER BY id")
    assert logged == list(paper.adjustments)
