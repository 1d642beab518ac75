"""Saving orders from before Tallyhook, each with the status that it had reached."""

from sqlalchemy import Connection

from tallyhook_shared.database.statements import execute
from tallyhook_shared.domain.scope import Scope


def insert_staged(connection: Connection, scope: Scope) -> int:
    """Save the rows of the temporary table `staged` whose number is free, and return how many.

    The new orders that are undecided are noted in the temporary table `undecided`. The caller makes both tables.
    """
    inserted: int = execute(
        connection,
        """
        WITH new AS (
            INSERT INTO tallyhook.orders (agent_code, environment, order_no, user_id, direction, currency, amount,
                                          transfer_all, submit, status, imported_status, imported_total, version,
                                          created_at, imported_at, completed_at)
            SELECT :agent_code, :environment, order_no, user_id, direction, currency, amount,
                   transfer_all, false, status, status, booked, (SELECT tallyhook.first_version()),
                   coalesce(created_at, now()), now(),
                   CASE WHEN status NOT IN ('PENDING', 'DEAD') THEN coalesce(created_at, now()) END
            FROM pg_temp.staged ORDER BY created_at, row
            ON CONFLICT (order_no, agent_code) DO NOTHING RETURNING id, user_id, currency, status),
        noted AS (
            INSERT INTO pg_temp.undecided SELECT id, user_id, currency FROM new WHERE status IN ('PENDING', 'DEAD'))
        SELECT count(*) FROM new
        """,
        scope,
    ).scalar_one()
    return inserted
