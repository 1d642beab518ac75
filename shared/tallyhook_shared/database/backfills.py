"""Converting old rows in short transactions, after a migration has let go of its locks.

Each goes on from where it last stopped, so running `migrate` again also converts what an older process wrote meanwhile.
"""

from tallyhook_shared.database.statements import execute
from tallyhook_shared.database.transactions import Database

BATCH = 5000

# An order that was imported as final has been so since it was made. For the others it was their last change.
_COMPLETION_TIMES = """
    UPDATE tallyhook.orders
    SET completed_at = CASE WHEN imported_status NOT IN ('PENDING', 'DEAD') THEN created_at ELSE updated_at END
    WHERE id = ANY (ARRAY(
        SELECT id FROM tallyhook.orders
        WHERE id > :after AND id <= :last AND completed_at IS NULL AND status NOT IN ('PENDING', 'DEAD')
        ORDER BY id FOR NO KEY UPDATE))
"""
# An action was logged, and an order was saved, in the transaction that posted the entry, so they bear the same time.
_ENTRY_ACTORS = """
    INSERT INTO tallyhook.entry_actors SELECT * FROM (
        SELECT e.id, coalesce(
            (SELECT a.operator FROM tallyhook.actions AS a
             WHERE a.created_at = e.created_at AND (a.agent_code, a.environment) = (e.agent_code, e.environment)
               AND CASE e.kind
                   WHEN 'import' THEN a.action = 'import'
                   WHEN 'adjustment' THEN a.action = 'adjust'
                                          AND starts_with(reverse(a.detail), reverse(', as ' || e.reference || '.'))
                   ELSE a.order_no = o.order_no
                        OR a.order_no IN (SELECT order_no FROM tallyhook.orders WHERE original_id = o.id) END
             ORDER BY a.id LIMIT 1),
            CASE WHEN e.kind <> 'hold' THEN NULL
                 WHEN o.created_at = e.created_at THEN o.saved_by
                 ELSE (SELECT min(saved_by) FROM tallyhook.orders
                       WHERE original_id = o.id AND created_at = e.created_at)
            END) AS actor
        FROM tallyhook.entries AS e LEFT JOIN tallyhook.orders AS o ON o.id = e.order_id
        WHERE e.id > :after AND e.id <= :last AND e.actor IS NULL OFFSET 0) AS inferred
    WHERE actor IS NOT NULL ON CONFLICT DO NOTHING
"""
_NEXT_BATCH = """
    SELECT after, (SELECT max(id) FROM (
        SELECT id FROM tallyhook.{table} WHERE id > after ORDER BY id LIMIT :limit) AS batch) AS last
    FROM (SELECT coalesce(max(last_id), 0) AS after FROM tallyhook.backfills WHERE name = :name) AS done
"""
_NOTE = "INSERT INTO tallyhook.backfills VALUES (:name, :last) ON CONFLICT (name) DO UPDATE SET last_id = :last"


def backfill(database: Database) -> None:
    for table, convert in (("orders", _COMPLETION_TIMES), ("entries", _ENTRY_ACTORS)):
        while True:
            with database.transaction(long=True) as connection:
                after, last = execute(connection, _NEXT_BATCH.format(table=table), name=table, limit=BATCH).one()
                if last is not None:
                    execute(connection, convert, after=after, last=last)
                    execute(connection, _NOTE, name=table, last=last)
            if last is None or last - after < BATCH:  # or it would chase the rows that come in meanwhile
                break
