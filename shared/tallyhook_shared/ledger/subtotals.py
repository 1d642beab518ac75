"""The sums of each block of consecutive entries, which spare a report from reading the whole ledger.

Blocks go by id and not by time, so they serve every time zone, and booking pays for no index. A report reads entries
only from the blocks that its period cuts through, and from after the last block.
"""

import time

from sqlalchemy import Connection

from tallyhook_shared.database.statements import execute

BLOCK = 2500
SUMMED_UP_TO = "(SELECT coalesce(max(last_id), 0) FROM tallyhook.subtotals)"
# The direction of the entry `e`. An adjustment has no order, so it goes by its sign.
DIRECTION = """coalesce((SELECT direction FROM tallyhook.orders WHERE id = e.order_id),
                        CASE WHEN e.available < 0 THEN 'DEBIT' ELSE 'CREDIT' END)"""

_WAIT_SECONDS = 0.5
_WRITERS = """
    SELECT virtualtransaction FROM pg_locks
    WHERE relation = CAST('tallyhook.entries' AS regclass) AND mode = 'RowExclusiveLock'
      AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def sum_next_block(connection: Connection) -> bool:
    """Store the sums of one more block, if it is full and can gain no entry. True if it did."""
    select = f"""
        SELECT {SUMMED_UP_TO} AS after_id, id AS last_id FROM tallyhook.entries
        WHERE id > {SUMMED_UP_TO} ORDER BY id OFFSET :others LIMIT 1
    """
    block = execute(connection, select, others=BLOCK - 1).first()
    if block is None or not _outwait_writers(connection):
        return False
    insert = f"""
        INSERT INTO tallyhook.subtotals (after_id, last_id, first_at, last_at, agent_code, environment, currency,
                                         direction, kind, entries, available, held)
        SELECT :after_id, :last_id, min(min(created_at)) OVER (), max(max(created_at)) OVER (),
               agent_code, environment, currency, {DIRECTION}, kind, count(*), sum(available), sum(held)
        FROM tallyhook.entries AS e WHERE id > :after_id AND id <= :last_id GROUP BY 5, 6, 7, 8, 9
    """
    execute(connection, insert, **block._mapping)
    return True


def _outwait_writers(connection: Connection) -> bool:
    """Wait a moment for the transactions that are posting now to end. False if one goes on.

    Entries commit out of the order of their ids. A transaction holds its lock on the table from before it draws an id
    until its commit can be seen, so any that starts to post later gets a higher id than all that are visible now.
    """
    writers, give_up_at = set(execute(connection, _WRITERS).scalars()), time.monotonic() + _WAIT_SECONDS
    while writers and time.monotonic() < give_up_at:
        time.sleep(0.02)
        writers &= set(execute(connection, _WRITERS).scalars())
    return not writers
