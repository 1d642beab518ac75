"""All that names one user, apart from the ledger. It includes what was never booked, and so is under no order."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.database.pages import Page, PageRequest, read_page
from tallyhook_shared.database.statements import IN_SCOPE, as_array, as_json, by_name, execute
from tallyhook_shared.domain.cases import Case
from tallyhook_shared.domain.orders import UNDECIDED, Order
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.messages.contacts import read_contacts
from tallyhook_shared.messages.store import StoredMessage
from tallyhook_shared.notifications.store import Notification, list_notifications
from tallyhook_shared.orders import store as orders

NEWEST = PageRequest(20)  # of each kind
_PENDING_READ = PageRequest(1000)  # a callback that no worker has seen has no index on its user

_UNAPPLIED = """
    SELECT n.*, o.* FROM tallyhook.outcomes AS o,
    LATERAL (SELECT o.notification_id AS id, key, event, order_no, body_sha256, received_at, agent_code, environment
             FROM tallyhook.notifications WHERE id = o.notification_id OFFSET 0) AS n
    WHERE state <> 'processed' OR note = 'no_destination'
"""
_REFUSED = "SELECT *, tallyhook.user_named_in(body) AS user_id FROM tallyhook.refusals"
_WARNINGS = "SELECT * FROM tallyhook.messages WHERE type = 'liquidation.warning'"
_CASES = f"""
    SELECT * FROM tallyhook.cases WHERE id = ANY (ARRAY(
        SELECT c.id FROM tallyhook.cases AS c JOIN tallyhook.orders AS o USING (order_no, agent_code)
        WHERE o.user_id = :user_id
        UNION ALL SELECT id FROM tallyhook.cases WHERE differences @> CAST(:reported AS jsonb)
        UNION ALL SELECT id FROM tallyhook.cases JOIN tallyhook.outcomes ON notification_id = subject
                  WHERE user_id = :user_id
        UNION ALL SELECT c.id FROM tallyhook.cases AS c JOIN tallyhook.refusals AS r ON r.id = subject
                  WHERE tallyhook.user_named_in(body) = :user_id))
    AND {IN_SCOPE} ORDER BY closed_at IS NOT NULL, id DESC LIMIT :limit
"""


class RefusedRequest(NamedTuple):
    """A signed request that was refused, without its body."""

    id: int
    result: str
    key: str | None
    order_no: str | None
    first_at: datetime


class UserFile(NamedTuple):
    """The newest of each kind of record that names a user. A page's `next_cursor` is set if there are older ones."""

    platform_user_id: str | None
    contact: dict[str, str] | None
    undecided: Page[Order]
    unconfirmed: Page[Order]
    unapplied: Page[Notification]  # pending, parked or failed, and warnings that no destination takes
    has_unread_callbacks: bool  # more wait for a worker than were looked at
    refused: Page[RefusedRequest]
    cases: Page[Case]  # the open ones first
    warnings: Page[StoredMessage]


def read_user(connection: Connection, scope: Scope, user_id: str) -> UserFile:
    whose = {**scope._asdict(), "user_id": user_id}
    select = (
        "SELECT platform_user_id FROM tallyhook.platform_users WHERE user_id = :user_id AND agent_code = :agent_code"
    )
    undecided = [orders.list_orders(connection, scope, NEWEST, status, user_id) for status in UNDECIDED]
    pending = list_notifications(connection, scope, _PENDING_READ, "pending")
    seen = read_page(connection, _UNAPPLIED, NEWEST, by_name(Notification), **whose)
    return UserFile(
        platform_user_id=execute(connection, select, **whose).scalar(),
        contact=read_contacts(connection, scope, [user_id]).get(user_id),
        undecided=Page(
            [order for each in undecided for order in each.items],
            next((each.next_cursor for each in undecided if each.next_cursor), None),
        ),
        unconfirmed=orders.list_orders(connection, scope, NEWEST, None, user_id, unconfirmed=True),
        unapplied=Page([*_naming(connection, pending.items, user_id), *seen.items], seen.next_cursor),
        has_unread_callbacks=pending.next_cursor is not None,
        refused=read_page(connection, _REFUSED, NEWEST, by_name(RefusedRequest), **whose),
        cases=_cases(connection, scope, user_id),
        warnings=read_page(connection, _WARNINGS, NEWEST, by_name(StoredMessage), **whose),
    )


def _naming(connection: Connection, notifications: Sequence[Notification], user_id: str) -> list[Notification]:
    select = """
        SELECT id FROM tallyhook.deliveries
        WHERE notification_id = ANY (:ids) AND id = notification_id AND tallyhook.user_named_in(body) = :user_id
    """
    ids = set(execute(connection, select, ids=as_array(each.id for each in notifications), user_id=user_id).scalars())
    return [each for each in notifications if each.id in ids]


def _cases(connection: Connection, scope: Scope, user_id: str) -> Page[Case]:
    """List the cases about the user's orders, and about whatever else named the user."""
    reported = as_json([{"field": "user_id", "reported": user_id}])
    rows = execute(connection, _CASES, scope, user_id=user_id, reported=reported, limit=NEWEST.limit + 1)
    found = list(map(by_name(Case), rows))
    return Page(found[: NEWEST.limit], str(found[-1].id) if len(found) > NEWEST.limit else None)
