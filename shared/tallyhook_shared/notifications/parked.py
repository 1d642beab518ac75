"""Letting go of the notifications that were parked for a case."""

from sqlalchemy import Connection

from tallyhook_shared.cases.lookups import has_open_case
from tallyhook_shared.database.statements import execute
from tallyhook_shared.domain.cases import Case
from tallyhook_shared.notifications.store import CallbackOutcome
from tallyhook_shared.queue.lookups import has_task


def release_parked(connection: Connection, case: Case, outcome: CallbackOutcome) -> None:
    """Give a closed case's notifications an outcome. One that another case or a task is still about stays parked.

    A case that a query opened names no key, and a callback that said the same later is parked under it all the same.
    """
    another_case = has_open_case("""
        c.agent_code = n.agent_code AND c.kind = o.note AND c.kind IN ('mismatch', 'contradiction')
        AND c.order_no = n.order_no AND coalesce(c.notification_key, n.key) = n.key""")
    update = f"""
        UPDATE tallyhook.outcomes SET state = :state, note = :note, processed_at = now()
        WHERE notification_id = ANY (ARRAY(
            SELECT n.id FROM tallyhook.notifications AS n JOIN tallyhook.outcomes AS o ON o.notification_id = n.id
            WHERE (n.id = :subject OR n.order_no = :order_no AND :kind IN ('mismatch', 'contradiction'))
              AND n.agent_code = :agent_code AND o.state = 'parked' AND o.note = :kind
              AND NOT {has_task("n.id")} AND NOT {another_case}
            FOR NO KEY UPDATE OF o SKIP LOCKED))
    """
    execute(connection, update, case, state=outcome.state, note=outcome.note)
