"""A long history for the merchant SHOP01, written by set-based SQL into a database that has the schema.

Ten days of orders from one user for every twenty, with their calls, ledger, messages and cases. Each order that has
a result has its callback, and the other notifications are warnings. Every name starts with `H-`, `history-` or a
number that no other benchmark uses, and nothing falls due within a day, so workers can run on top of it.
"""

from contextlib import closing

import psycopg

from tallyhook_shared.database.transactions import Database
from tallyhook_shared.notifications.traffic import count_traffic

_HEADERS = "host: hooks.example.com\ncontent-type: application/json\nuser-agent: Go-http-client/1.1"

# A slot is one moment of the ten days. It has four ids: for an order, a notification, a repeat and a message.
_PLAN = """
    CREATE TEMPORARY TABLE planned AS
    SELECT i, slot, {first_id} + 4 * slot AS id, now() - interval '10 days' * (1 - slot / {slots}::float8) AS at,
           'H-' || i AS order_no, 'history-' || (i / 2) % ({orders} / 20 + 1) AS user_id,
           (9000000000000 + i)::text AS platform_id, (ARRAY['IN', 'OUT'])[i % 2 + 1] AS direction,
           round((100 + i * 7919 % 49900) / 100.0, 2) AS amount,
           CASE WHEN i % 499 = 8 THEN 'DEAD' WHEN i % 499 = 9 THEN 'PENDING'
                WHEN i % 47 = 0 THEN 'FAILED' ELSE 'SUCCESS' END AS status
    FROM generate_series(1, {orders}::bigint) AS i, LATERAL (SELECT i * {slots} / {orders} AS slot) AS placed;

    CREATE TEMPORARY VIEW arrived AS
    SELECT slot, {first_id} + 4 * slot + 1 AS id, now() - interval '10 days' * (1 - slot / {slots}::float8) AS at,
           order_no, status, event,
           coalesce('transfer:' || platform_id || ':' || status, event || ':' || (9000000000000 + slot)) AS key,
           convert_to(CASE WHEN status IS NOT NULL THEN format(
               '{{"environment":"PRODUCTION","event":"%s","orderType":"transfer","orderId":%s,"orderNo":"%s",'
               '"targetStatus":"%s","agentId":42,"agentCode":"SHOP01","currency":"USDT","amount":"%s",'
               '"direction":"%s","transferMode":"FIXED_AMOUNT","agentUserId":"%s","platformUserId":"7300000001",'
               '"rejectCode":0,"rejectMessage":"","failReason":"","ts":1796288400}}',
               event, platform_id, order_no, status, amount, direction, user_id)
           ELSE format(
               '{{"event":"liquidation.warning","notificationId":"%s","eventType":"FIRST","severity":"NORMAL",'
               '"occurredAt":1796288400000,"object":{{"type":"CROSS","symbol":"","side":"","positionId":""}},'
               '"episode":"1","stateVersion":"4","riskRatio":"0.23500000","environment":"PRODUCTION","agentId":"42",'
               '"agentCode":"SHOP01","agentUserId":"history-%s","platformUserId":"7300000001"}}',
               9000000000000 + slot, slot % ({orders} / 20 + 1)) END, 'UTF8') AS body
    FROM generate_series(1, {notifications}::bigint) AS slot
    LEFT JOIN (SELECT * FROM planned WHERE status <> 'PENDING') AS p USING (slot),
    LATERAL (SELECT CASE WHEN status = 'DEAD' THEN 'transfer.dead' WHEN status IS NOT NULL THEN 'transfer.completed'
                         ELSE 'liquidation.warning' END AS event) AS named
    ORDER BY slot;
    ANALYZE planned
"""

_RECEIVING = """
    INSERT INTO tallyhook.notifications (id, received_at, agent_code, environment, key, event, order_no, body_sha256)
    SELECT id, at, 'SHOP01', 'production', key, event, order_no, sha256(body) FROM arrived;

    INSERT INTO tallyhook.deliveries (notification_id, id, received_at, headers, body)
    SELECT id, id + copy, at, '{headers}', CASE WHEN copy = 0 THEN body END
    FROM arrived, generate_series(0, (slot % 30 = 0)::int) AS copy;

    INSERT INTO tallyhook.outcomes (notification_id, processed_at, state, note)
    SELECT id, at, 'processed', CASE WHEN status IS NULL THEN 'announced' ELSE 'booked' END FROM arrived
"""

_MONEY = """
    INSERT INTO tallyhook.orders (id, agent_code, environment, order_no, user_id, direction, currency, amount, submit,
                                  status, version, platform_order_id, created_at, updated_at)
    SELECT id, 'SHOP01', 'production', order_no, user_id, direction, 'USDT', amount, true,
           status, 1 + (status <> 'PENDING')::int, platform_id, at, at
    FROM planned ORDER BY id;

    INSERT INTO tallyhook.calls (order_id, is_send, endpoint, started_at, outcome, summary, answer)
    SELECT id, true, 'transfer', at, 'answered', 'PENDING', '{{"code":0,"data":{{"orderStatus":"PENDING"}}}}'
    FROM planned ORDER BY id;

    INSERT INTO tallyhook.tasks (subject, due_at, kind, lane, channel, priority, agent_code, environment)
    SELECT id, now() + interval '1 day', 'order', 'platform', 'SHOP01', 2, 'SHOP01', 'production'
    FROM planned WHERE status IN ('PENDING', 'DEAD');

    INSERT INTO tallyhook.entries (created_at, agent_code, environment, user_id, currency, kind, available, held,
                                   outside, available_after, held_after, order_id, order_version, reference, reason)
    SELECT at, 'SHOP01', 'production', user_id, 'USDT', kind, available, held, -available - held,
           sum(available) OVER so_far, sum(held) OVER so_far, id, version, reference, reason
    FROM (
        SELECT DISTINCT now() - interval '10 days' AS at, user_id, 'adjustment' AS kind, 10000.0 AS available,
               0.0 AS held, NULL::bigint AS id, NULL::int AS version, 'H-' || user_id AS reference,
               'opening deposit' AS reason
        FROM planned
        UNION ALL
        SELECT at, user_id, 'hold', -amount, amount, id, 1, NULL, NULL FROM planned WHERE direction = 'IN'
        UNION ALL
        SELECT at, user_id, 'release', amount, -amount, id, 2, NULL, NULL FROM planned
        WHERE direction = 'IN' AND status = 'FAILED'
        UNION ALL
        SELECT at, user_id, 'transfer', amount * (direction = 'OUT')::int, -amount * (direction = 'IN')::int, id, 2,
               NULL, NULL
        FROM planned WHERE status = 'SUCCESS') AS moves
    WINDOW so_far AS (PARTITION BY user_id ORDER BY at, id, version)
    ORDER BY at, id, version;

    INSERT INTO tallyhook.balances (user_id, agent_code, environment, currency, available, held)
    SELECT user_id, agent_code, environment, currency, sum(available), sum(held) FROM tallyhook.entries
    WHERE user_id LIKE 'history-%' GROUP BY 1, 2, 3, 4
"""

_MESSAGES_AND_CASES = """
    INSERT INTO tallyhook.messages (id, created_at, queued_at, finished_at, attempts, state, agent_code, environment,
                                    destination, message_id, type, order_no, user_id, last_error, body)
    SELECT id + 3, at, at, at, 1, CASE WHEN i % 199 = 0 THEN 'failed' ELSE 'delivered' END, 'SHOP01', 'production',
           'backend', 'msg_' || md5(order_no), 'order.updated', order_no, user_id,
           CASE WHEN i % 199 = 0 THEN 'HTTP 503' END,
           json_build_object('type', 'order.updated', 'timestamp', at, 'data', json_build_object(
               'order_no', order_no, 'user_id', user_id, 'direction', direction, 'currency', 'USDT', 'version', 2,
               'amount', amount::text, 'status', status, 'agent_code', 'SHOP01', 'environment', 'production'))
    FROM planned WHERE status <> 'PENDING' ORDER BY id;

    INSERT INTO tallyhook.cases (agent_code, environment, kind, cause, detail, order_no, subject, opened_at, closed_at,
                                 resolution)
    SELECT 'SHOP01', 'production', 'dead_order', 'dead_order:' || id,
           'The platform could not learn the outcome. Any hold stays, and the queries go on.', order_no, id, at,
           NULL, NULL
    FROM planned WHERE status = 'DEAD'
    UNION ALL
    SELECT 'SHOP01', 'production', 'overdue_order', NULL, 'The order had no result after an hour.', order_no, id, at,
           at, 'the order became final'
    FROM planned WHERE status = 'SUCCESS' AND i % 53 = 0
    ORDER BY at
"""


def fill(database_url, notifications, orders):
    """As a database that has run all along would hold it: counted, analysed and vacuumed."""
    write(database_url, notifications, orders)
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("ANALYZE")
        _count_traffic(database_url)
        connection.execute("VACUUM ANALYZE")
        connection.execute("CHECKPOINT")  # or the writing of all this would fall into what is measured next


def write(database_url, notifications, orders):
    """The rows alone."""
    slots = max(notifications, orders, 1)
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute("SET synchronous_commit = off; SET work_mem = '128MB'; SET jit = off")
        (first_id,) = connection.execute("SELECT nextval('tallyhook.ids')").fetchone()
        connection.execute("SELECT setval('tallyhook.ids', %s)", [first_id + 4 * slots + 4])
        values = {
            "first_id": first_id,
            "slots": slots,
            "notifications": int(notifications),
            "orders": int(orders),
            "headers": _HEADERS,
        }
        for script in (_PLAN, _RECEIVING, _MONEY, _MESSAGES_AND_CASES):
            connection.execute(script.format(**values))


def _count_traffic(database_url):
    """As the scheduler would have, all along."""
    with closing(Database(database_url)) as database, database.transaction(long=True) as connection:
        while count_traffic(connection):
            pass
