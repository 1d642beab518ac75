"""Search: one text is looked up as every kind of name that an order, a user, a callback or an adjustment has."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.database.statements import execute, rows_as
from tallyhook_shared.domain.scope import Environment, Scope

MOST_HITS = 50  # of each kind, in one environment
_LONGEST_KEY = 3 * 128 + 2

_IN_SCOPES = "agent_code || '/' || environment = ANY (:scopes)"
_ORDERS = f"""
    SELECT 'order' AS kind, order_no AS name, agent_code, environment, created_at AS at, user_id,
           concat_ws(' ', status, '(' || confirmation || ')', CASE WHEN original_id IS NOT NULL THEN 'reversal of' END,
                     direction, coalesce(CAST(trim_scale(amount) AS text), 'all'), currency, 'for', user_id) AS summary
    FROM (SELECT *, row_number() OVER (
              PARTITION BY agent_code, environment
              ORDER BY (order_no = ANY (:texts) OR platform_order_id = ANY (:texts)) IS TRUE DESC, id DESC) AS place
          FROM tallyhook.orders
          WHERE (order_no = ANY (:texts) OR platform_order_id = ANY (:texts) OR user_id = ANY (:texts))
            AND {_IN_SCOPES}) AS found
    WHERE place <= :limit ORDER BY place
"""
_UNSAVED_ORDERS = f"""
    SELECT 'order', order_no, agent_code, environment, min(at), NULL, 'not saved, but a callback or a case names it'
    FROM (SELECT order_no, agent_code, environment, received_at AS at FROM tallyhook.notifications
          UNION ALL SELECT order_no, agent_code, environment, first_at FROM tallyhook.refusals
          UNION ALL SELECT order_no, agent_code, environment, opened_at FROM tallyhook.cases) AS named
    WHERE order_no = ANY (:texts) AND {_IN_SCOPES} AND NOT EXISTS (
        SELECT FROM tallyhook.orders AS o WHERE o.order_no = named.order_no AND o.agent_code = named.agent_code)
    GROUP BY 2, 3, 4
"""
# A key holds the platform's order id or the warning's id, so a callback is found by those even if no order has them.
_NOTIFICATIONS = f"""
    SELECT 'notification', key, agent_code, environment, received_at, NULL,
           concat_ws(', ', event, coalesce(state, 'pending'), 'order ' || order_no)
    FROM tallyhook.notifications AS n LEFT JOIN tallyhook.outcomes ON notification_id = n.id
    WHERE key = ANY (:keys) AND {_IN_SCOPES} ORDER BY n.id DESC
"""
_REFUSALS = f"""
    SELECT 'refusal', key, agent_code, environment, min(first_at), NULL,
           concat_ws(', ', 'refused as ' || string_agg(DISTINCT result, ' and '), 'order ' || min(order_no))
    FROM tallyhook.refusals AS r WHERE key = ANY (:keys) AND {_IN_SCOPES} AND NOT EXISTS (
        SELECT FROM tallyhook.notifications AS n
        WHERE (n.key, n.agent_code, n.environment) = (r.key, r.agent_code, r.environment))
    GROUP BY 2, 3, 4
"""
_ADJUSTMENTS = f"""
    SELECT 'adjustment', reference, agent_code, environment, created_at, user_id,
           format('%s %s for %s: %s', trim_scale(available), currency, user_id, reason)
    FROM tallyhook.entries WHERE reference = ANY (:texts) AND {_IN_SCOPES}
"""
_RECORDS = " UNION ALL ".join(
    f"({select})" for select in (_ORDERS, _UNSAVED_ORDERS, _NOTIFICATIONS, _REFUSALS, _ADJUSTMENTS)
)

_BOUND_USERS = """
    SELECT agent_code, user_id FROM tallyhook.platform_users
    WHERE (platform_user_id = ANY (:texts) OR user_id = ANY (:texts)) AND agent_code = ANY (:agent_codes)
"""
_USERS = f"""
    SELECT 'user' AS kind, user_id AS name, agent_code, environment, NULL AS at, user_id,
           coalesce(string_agg(balance, '; '), 'no balance') AS summary
    FROM (SELECT user_id, agent_code, environment,
                 format('%s %s available, %s held', trim_scale(available), currency, trim_scale(held)) AS balance
          FROM tallyhook.balances WHERE user_id = ANY (:users)
          UNION SELECT user_id, agent_code, environment, NULL FROM tallyhook.orders WHERE user_id = ANY (:users)
          UNION SELECT user_id, agent_code, environment, NULL FROM tallyhook.contacts WHERE user_id = ANY (:users)
          UNION SELECT user_id, agent_code, environment, NULL
                FROM tallyhook.messages WHERE user_id = ANY (:users) AND type = 'liquidation.warning'
          UNION SELECT user_id, agent_code, environment, NULL
                FROM tallyhook.outcomes JOIN tallyhook.notifications ON id = notification_id
                WHERE user_id = ANY (:users)
          UNION SELECT tallyhook.user_named_in(body), agent_code, environment, NULL
                FROM tallyhook.refusals WHERE tallyhook.user_named_in(body) = ANY (:users)
          UNION SELECT user_id, agent_code, environment, NULL
                FROM unnest(CAST(:users AS text[])) AS user_id, tallyhook.cases
                WHERE differences @> jsonb_build_array(jsonb_build_object('field', 'user_id', 'reported', user_id))
         ) AS known
    WHERE {_IN_SCOPES} GROUP BY 2, 3, 4
"""


class Hit(NamedTuple):
    """One thing that has the text as a name."""

    kind: Literal["order", "user", "notification", "refusal", "adjustment"]
    name: str  # the order number, user id, key or reference
    agent_code: str
    environment: Environment
    at: datetime | None
    summary: str
    user_id: str | None

    @property
    def scope(self) -> Scope:
        return Scope(self.agent_code, self.environment)


def search(connection: Connection, scopes: Sequence[Scope], text: str) -> list[Hit]:
    """Find whole values, as typed or without the spaces that came with a paste. Hits are in the order of `scopes`."""
    texts = [each for each in {text, text.strip()} if each.isprintable() and 0 < len(each) <= _LONGEST_KEY]
    if not texts:
        return []
    keys = [*texts, *(f"liquidation.warning:{each}" for each in texts)]
    statuses = ("SUCCESS", "FAILED", "REVERSED", "DEAD")
    keys += [f"transfer:{each}:{status}" for each in texts for status in statuses]
    records = execute(connection, _RECORDS, texts=texts, keys=keys, scopes=_names(scopes), limit=MOST_HITS)
    hits = _users(connection, scopes, texts) + rows_as(Hit, records)
    return sorted(hits, key=lambda hit: scopes.index(hit.scope))


def without_pasted_spaces(connection: Connection, scope: Scope, text: str) -> str:
    """Drop the spaces around a name, unless something really has that name with them."""
    if text != text.strip() and any(hit.name == text for hit in search(connection, [scope], text)):
        return text
    return text.strip()


def _users(connection: Connection, scopes: Sequence[Scope], texts: list[str]) -> list[Hit]:
    """Find users by their own id or the platform's. A binding has no environment, so alone it counts for the first."""
    first = {scope.agent_code: scope for scope in reversed(scopes)}
    bound = {tuple(row) for row in execute(connection, _BOUND_USERS, texts=texts, agent_codes=list(first))}
    users = list({*texts, *(user for _, user in bound)})
    found = rows_as(Hit, execute(connection, _USERS, users=users, scopes=_names(scopes)))
    found = [hit for hit in found if hit.name in texts or (hit.agent_code, hit.name) in bound]
    bound -= {(hit.agent_code, hit.name) for hit in found}
    return found + [Hit("user", user, *first[code], None, "no balance", user) for code, user in sorted(bound)]


def _names(scopes: Sequence[Scope]) -> list[str]:
    return ["/".join(scope) for scope in scopes]
