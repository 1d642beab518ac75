"""The checker's own books: what each order and wallet should come to. Money is counted in exact fractions."""

from collections import defaultdict
from fractions import Fraction
from typing import NamedTuple

_WALLET_SIGN = {"IN": -1, "PARTNER_TO_FUNDING": -1, "OUT": 1, "FUNDING_TO_PARTNER": 1}
_STORED = """
    SELECT o.*, (SELECT order_no FROM tallyhook.orders WHERE id = o.original_id) AS original_order_no,
           coalesce(sum(available), 0) AS available, coalesce(sum(held), 0) AS held
    FROM tallyhook.orders AS o LEFT JOIN tallyhook.entries AS e ON e.order_id = o.id GROUP BY o.id"""


class Order(NamedTuple):
    """One order that the API acknowledged, as each party knows it."""

    order_no: str
    environment: str
    asked: dict
    stored: tuple | None
    on_platform: dict | None
    settled_as: set  # by every settle that may have taken effect
    may_be_cancelled: bool

    @property
    def platform_status(self):
        """An order that the platform never got has failed."""
        return self.on_platform["status"] if self.on_platform else "FAILED"

    @property
    def due_status(self):
        """The platform's status, unless an operator's stands."""
        return self.stored.status if self.stored and self.stored.status in self.settled_as else self.platform_status

    def effect(self, status):
        """What ending with this status does to the wallet. A reversal's money shows on its original."""
        if status != "SUCCESS" or "original_order_no" in self.asked:
            return 0
        amount = self.asked.get("amount") or (self.on_platform or {}).get("amount") or 0
        return _WALLET_SIGN.get(self.asked["direction"], 0) * Fraction(amount)


def read_orders(database, evidence):
    stored = {row.order_no: row for row in database.execute(_STORED)}
    on_platform = {order["order_no"]: order for order in evidence.platform_orders}
    asked_for = defaultdict(set)
    for action in evidence.actions:
        if action.outcome != "refused":
            asked_for[action.verb, action.order_no].add(action.status)
    return [
        Order(
            number := fields["order_no"],
            environment,
            fields,
            stored.get(number),
            on_platform.get(number),
            asked_for["settle", number],
            bool(asked_for["cancel", number]),
        )
        for environment, fields, *_ in evidence.orders
    ]


def lost_saves(database, evidence, orders):
    for order in orders:
        if (row := order.stored) is None:
            yield f"{order.order_no} was acknowledged and is not stored"
        elif row.submit != order.asked["submit"] or not _is_as_asked(
            order, row._asdict(), None if row.transfer_all else row.amount
        ):
            yield f"{order.order_no} is stored with other fields than {order.asked}"
    select = "SELECT environment, reference, user_id, available FROM tallyhook.entries WHERE reference IS NOT NULL"
    entered = {(*row[:3], Fraction(row.available)) for row in database.execute(select)}
    for environment, fields, *_ in evidence.deposits:
        if (environment, fields["reference"], fields["user_id"], Fraction(fields["amount"])) not in entered:
            yield f"{fields['reference']} was acknowledged and has no such entry"


def wrong_bookings(database, evidence, orders):
    known = {number for (number,) in database.execute("SELECT order_no FROM tallyhook.orders")}
    known |= {order["order_no"] for order in evidence.platform_orders}
    for order_no in known - {order.order_no for order in orders}:
        yield f"{order_no} exists, and the merchant never saved it"
    for order in orders:
        row, truth = order.stored, order.on_platform
        if truth is None and not (order.settled_as or order.may_be_cancelled):
            yield f"{order.order_no} was saved, and never reached the platform"
        elif truth and not _is_as_asked(order, truth, truth["requested"]):
            yield f"{order.order_no} was saved as {order.asked} in {order.environment}, and ran as {truth}"
        elif row and row.status != order.due_status:
            yield f"{order.order_no} is {row.status}, and {order.platform_status} on the platform"
        elif row and (Fraction(row.available), row.held) != (order.effect(row.status), 0):
            yield f"{order.order_no} booked {row.available} and holds {row.held}, for a {row.status} of {row.amount}"


def wrong_wallets(database, evidence, orders):
    """What a user's platform accounts gained, the wallet must have lost, but for what operators got wrong."""
    expected = defaultdict(Fraction)
    for deposit in evidence.deposits:
        expected[deposit.environment, deposit.fields["user_id"]] += Fraction(deposit.fields["amount"])
    for account in evidence.platform_accounts:
        gained = Fraction(account["contract"]) + Fraction(account["funding"]) - Fraction(account["granted"])
        expected[account["environment"].lower(), account["user_id"]] -= gained
    for order in orders:
        if error := order.effect(order.due_status) - order.effect(order.platform_status):
            expected[order.environment, order.asked["user_id"]] += error
    rows = database.execute("""
        SELECT environment, user_id, b.available, b.held, sum(e.available) AS entered
        FROM tallyhook.balances AS b FULL JOIN tallyhook.entries AS e USING (environment, user_id)
        GROUP BY 1, 2, 3, 4""")
    for row in rows:
        wallet, should_be = f"the {row.environment} wallet of {row.user_id}", expected.pop(row[:2], 0)
        if row.available != row.entered:
            yield f"{wallet} has {row.available}, and its entries come to {row.entered}"
        elif (Fraction(row.available), row.held) != (should_be, 0):
            yield f"{wallet} has {row.available} and holds {row.held}; the platform leaves {float(should_be):.8f}"
    for (environment, user_id), should_be in expected.items():
        if should_be:
            yield f"the {environment} wallet of {user_id} is missing"


def differences(orders):
    """The orders whose status or money is not the platform's, whatever the cause."""
    return [
        order
        for order in orders
        if (row := order.stored)
        and (row.status, Fraction(row.available)) != (order.platform_status, order.effect(order.platform_status))
    ]


def silent_differences(database, orders):
    select = "SELECT order_no FROM tallyhook.cases WHERE closed_at IS NULL AND kind = 'contradiction'"
    with_case = {number for (number,) in database.execute(select)}
    for order in differences(orders):
        if order.order_no not in with_case:
            ours, theirs = order.stored, order.on_platform["status"] if order.on_platform else "not found"
            yield f"{order.order_no} is {ours.status} for {ours.available} here and {theirs} there, with no open case"


def _is_as_asked(order, found, amount):
    """Whether a row, or the platform's order, has the fields that the merchant gave."""
    names = ["original_order_no"] if "original_order_no" in order.asked else ["user_id", "direction"]
    return (
        found["environment"].lower() == order.environment
        and all(found[name] == order.asked[name] for name in names)
        and ("original_order_no" in order.asked or Fraction(amount or 0) == Fraction(order.asked.get("amount", 0)))
    )
