"""Compares what the outside parties saw with what is stored. It imports nothing of Tallyhook's.

Each check yields one line for each thing that is wrong. Money is counted in exact fractions.
"""

import json
from collections import Counter, defaultdict
from fractions import Fraction

import psycopg
from psycopg.rows import namedtuple_row

WALLET_SIGN = {"IN": -1, "PARTNER_TO_FUNDING": -1, "OUT": 1, "FUNDING_TO_PARTNER": 1}


def check(database_url, evidence):
    """Each promise, with what breaks it."""
    with psycopg.connect(database_url, row_factory=namedtuple_row) as database:
        return {
            "Everything acknowledged is stored and processed": list(_stored(database, evidence)),
            "Each order is booked once, and the money adds up": [
                *_orders(database, evidence),
                *_wallets(database, evidence),
            ],
            "Every warning and last version reached the backend": list(_announced(database, evidence)),
            "No good item was given up": list(_given_up(database)),
        }


def _stored(database, evidence):
    rows = database.execute("""
        SELECT n.key, o.state, count(d.id) AS deliveries, array_agg(d.body) FILTER (WHERE d.body IS NOT NULL) AS bodies
        FROM tallyhook.notifications AS n
        LEFT JOIN tallyhook.deliveries AS d ON d.notification_id = n.id
        LEFT JOIN tallyhook.outcomes AS o ON o.notification_id = n.id
        GROUP BY n.id, o.state""")
    stored = {row.key: row for row in rows}
    for (key, body), times in Counter((d.key, d.body) for d in evidence.deliveries if d.acknowledged).items():
        if (row := stored.get(key)) is None:
            yield f"{key} was acknowledged and is not stored"
        elif row.bodies != [body]:
            yield f"{key} is stored with other bytes"
        elif row.deliveries < times:
            yield f"{key} was acknowledged {times} times and recorded {row.deliveries} times"
        elif row.state != "processed":
            yield f"{key} is {row.state or 'still pending'}"
    for key, status in {(d.key, d.status) for d in evidence.deliveries if d.status not in (None, 200, 202, 408, 503)}:
        yield f"{key} is a good callback and was answered {status}"


def _orders(database, evidence):
    rows = database.execute("""
        SELECT order_no, o.environment, status, coalesce(sum(available), 0) AS available, coalesce(sum(held), 0) AS held
        FROM tallyhook.orders AS o LEFT JOIN tallyhook.entries AS e ON e.order_id = o.id GROUP BY o.id""")
    ours = {row.order_no: row for row in rows}
    theirs = {order["order_no"]: order for order in evidence.platform_orders}
    saved = {order.fields["order_no"]: order for order in evidence.orders}
    for order_no in (ours.keys() | theirs.keys()) - saved.keys():
        yield f"{order_no} exists, and the merchant never saved it"
    for order_no, (environment, fields, *_) in saved.items():
        row, truth = ours.get(order_no), theirs.get(order_no)
        if row is None or truth is None:
            yield f"{order_no} was saved, and {'is not stored' if row is None else 'never reached the platform'}"
        elif not _is_as_asked(truth, fields) or not environment == row.environment == truth["environment"].lower():
            yield f"{order_no} was saved as {fields} in {environment}, and ran as {truth}"
        elif row.status != truth["status"]:
            yield f"{order_no} is {row.status}, and {truth['status']} on the platform"
        elif (Fraction(row.available), row.held) != (_effect(truth), 0):
            yield f"{order_no} booked {row.available} and holds {row.held}, for a {row.status} of {truth['amount']}"


def _is_as_asked(truth, fields):
    if "original_order_no" in fields:
        return truth["original_order_no"] == fields["original_order_no"]
    asked = fields["user_id"], fields["direction"], Fraction(fields.get("amount", 0))
    return asked == (truth["user_id"], truth["direction"], Fraction(truth["requested"] or 0))


def _effect(truth):
    """What an order that has ended did to the wallet. A reversal's money shows on its original."""
    if truth["status"] != "SUCCESS" or truth["kind"] == "reversal":
        return 0
    return WALLET_SIGN.get(truth["direction"], 0) * Fraction(truth["amount"])


def _wallets(database, evidence):
    """What a user's platform accounts gained, the wallet must have lost."""
    expected = defaultdict(Fraction)
    for deposit in evidence.deposits:
        expected[deposit.environment, deposit.fields["user_id"]] += Fraction(deposit.fields["amount"])
    for account in evidence.platform_accounts:
        gained = Fraction(account["contract"]) + Fraction(account["funding"]) - Fraction(account["granted"])
        expected[account["environment"].lower(), account["user_id"]] -= gained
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


def _announced(database, evidence):
    bodies, warnings, versions = defaultdict(set), {}, {}
    for message in evidence.messages:
        bodies[message.id].add(message.body)
        parsed = json.loads(message.body)
        data = parsed["data"]
        if parsed["type"] == "liquidation.warning":
            warnings[f"liquidation.warning:{data['notification_id']}"] = data["environment"], data["payload"]
        elif parsed["type"] == "order.updated":
            versions[data["order_no"], data["version"]] = (
                data["environment"].upper(),
                data["status"],
                Fraction(data["wallet_total"]),
            )
    for key, body in {d.key: d.body for d in evidence.deliveries if d.acknowledged}.items():
        if not key.startswith("liquidation.warning:"):
            continue
        sent = json.loads(body)
        if warnings.get(key) != (sent["environment"].lower(), sent):
            yield f"{key} {'came changed' if key in warnings else 'never came'}"
    theirs = {
        order["order_no"]: (order["environment"].upper(), order["status"], _effect(order))
        for order in evidence.platform_orders
    }
    for order_no, version in database.execute("SELECT order_no, version FROM tallyhook.orders"):
        if (order_no, version) not in versions:
            yield f"version {version} of {order_no} never came"
        elif versions[order_no, version] != theirs.get(order_no):
            yield f"version {version} of {order_no} does not say what the platform did"
    # A message may be sent twice. Written twice, it shows that the work behind it was done twice.
    twice = "SELECT message_id FROM tallyhook.messages GROUP BY message_id, destination HAVING count(*) > 1"
    for message_id in {id for (id,) in database.execute(twice)} | {id for id in bodies if len(bodies[id]) > 1}:
        yield f"{message_id} was written more than once"


def _given_up(database):
    for (line,) in database.execute("""
        SELECT key || ' was given up: ' || note FROM tallyhook.outcomes
        JOIN tallyhook.notifications ON id = notification_id WHERE state = 'failed'
        UNION ALL SELECT message_id || ' is ' || state FROM tallyhook.messages WHERE state <> 'delivered'
        UNION ALL SELECT 'item ' || subject || ' never left the lane ' || lane FROM tallyhook.tasks
        WHERE subject NOT IN (SELECT id FROM tallyhook.orders)
        UNION ALL SELECT 'a case of ' || kind || ': ' || detail FROM tallyhook.cases
        WHERE closed_at IS NULL OR kind NOT IN ('dead_order', 'destination_down')"""):
        yield line
