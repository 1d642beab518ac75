"""Orders during recovery: each undecided one is queried, and at the end every version is raised and announced."""

from collections.abc import Sequence
from datetime import timedelta
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.cases.lookups import has_open_case
from tallyhook_shared.database.statements import as_array, execute
from tallyhook_shared.domain.orders import Order, OrderName
from tallyhook_shared.domain.recovery import Recovery
from tallyhook_shared.orders import calls, store
from tallyhook_shared.orders.books import announcement_of
from tallyhook_shared.orders.follow_up import call_now
from tallyhook_shared.outbox.announcements import announce
from tallyhook_shared.outbox.store import remove_updates
from tallyhook_shared.queue import tasks
from tallyhook_shared.queue.lanes import ROUTINE, URGENT
from tallyhook_shared.recovery import gate
from tallyhook_shared.settings.model import Settings

BATCH = 1000
_RECENT = timedelta(days=1)


class RaisedBatch(NamedTuple):
    last_id: int
    raised: int
    announced: int


def watch_recovery(connection: Connection, settings: Settings) -> None:
    """Record any sign, and the time of this work. In recovery, ask now about each order that has not been asked."""
    if recovery := gate.check(connection, settings, stamp=True):
        orders = store.undecided(connection, settings.scopes)
        last = calls.last_queries(connection, [order.id for order in orders])
        call_now(connection, [o for o in orders if o.id not in last or last[o.id].asked_at < recovery.renewed_at])


def unqueried_orders(connection: Connection, orders: Sequence[Order], recovery: Recovery) -> list[Order]:
    """Those of the orders about which the platform has said nothing in this recovery, or since their cancel."""
    answered = {id: last.answered_at for id, last in calls.last_queries(connection, [o.id for o in orders]).items()}
    return [
        order
        for order in orders
        if not (at := answered.get(order.id)) or at < max(recovery.renewed_at, order.abandoned_at or at)
    ]


def count_orders(connection: Connection) -> int:
    return int(execute(connection, "SELECT count(*) FROM tallyhook.orders").scalar_one())


def set_first_version(connection: Connection) -> int:
    """The version from which every order goes on, and at which new ones start: the time in milliseconds.

    A fixed jump would land on the same numbers after a second restore from the same backup. The clock is the one
    thing that a restore does not wind back, and no order changes a thousand times a second.
    """
    version: int = execute(
        connection,
        """
        INSERT INTO tallyhook.restores
        VALUES (greatest(floor(extract(epoch FROM clock_timestamp()) * 1000), tallyhook.first_version() + 1))
        RETURNING first_version
        """,
    ).scalar_one()
    return version


def raise_versions(connection: Connection, settings: Settings, recovery: Recovery, after_id: int) -> RaisedBatch | None:
    """Raise and announce the next orders; None when there are no more.

    Every order is raised, since one of any age can have been reversed or settled by hand. If the time of the backup
    is known, those that were long at rest by then are not announced until their next change.
    """
    rows = execute(
        connection,
        f"""
        SELECT id, agent_code, order_no,
               status IN ('PENDING', 'DEAD') OR reversal_open OR updated_at >= coalesce(:recent, updated_at)
               OR {has_open_case("c.order_no = o.order_no AND c.agent_code = o.agent_code")} AS is_live
        FROM tallyhook.orders AS o WHERE id > :after_id ORDER BY id LIMIT :limit
        """,
        after_id=after_id,
        recent=recovery.backup_at and recovery.backup_at - _RECENT,
        limit=BATCH,
    ).all()
    if not rows:
        return None
    store.lock_families(connection, [OrderName(row.agent_code, row.order_no) for row in rows])
    execute(
        connection,
        "UPDATE tallyhook.orders SET version = greatest(version + 1, tallyhook.first_version()) WHERE id = ANY (:ids)",
        ids=as_array(row.id for row in rows),
    )
    live = store.by_id(connection, [row.id for row in rows if row.is_live]).values()
    # What recovery has written so far has versions, and so ids, that the lost database may have used for other news.
    tasks.drop(connection, remove_updates(connection, [order.name for order in live], recovery.began_at))
    originals = store.by_id(connection, {order.original_id for order in live if order.original_id})
    announcements = [
        # A whole history must not hold up the news of orders that are moving now.
        announcement_of(order, originals.get(order.original_id or 0))._replace(
            priority=ROUTINE if order.is_final else URGENT
        )
        for order in live
    ]
    announce(connection, settings, announcements)
    return RaisedBatch(rows[-1].id, len(rows), len(live))
