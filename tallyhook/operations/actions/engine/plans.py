"""Making, reading and running the plan of a bulk action."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook.operations.approval_limit import require_within_limit
from tallyhook.operations.bulk.model import BulkAction, Criteria, Item
from tallyhook.operations.bulk.registry import BULK_ACTIONS, BulkName
from tallyhook.operations.messages import with_default_state
from tallyhook.operations.retrying import lock_operator_actions
from tallyhook.operations.totals import Total, describe_totals
from tallyhook_shared.cases.actions import Actor, require_reason
from tallyhook_shared.database.statements import IN_SCOPE, as_json, execute, rows_as
from tallyhook_shared.database.transactions import Database
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Busy, Refused
from tallyhook_shared.messages.store import MessageFilter
from tallyhook_shared.settings.model import Settings
from tallyhook_shared.text import printable

MOST_REASONS = 100
_EXAMINED_AT_ONCE = 200


class Skipped(NamedTuple):
    """The items that are not acted on for one reason."""

    why_not: str
    items: int
    examples: list[str]  # the names of the first few


class Plan(NamedTuple):
    """A bulk action on a fixed set of items, and how far it has got."""

    id: int
    name: BulkName
    subject: str
    created_at: datetime
    approved_by: str | None
    totals: list[Total]
    waiting: int
    done: int
    skipped: int  # shown as qualifying, and not acted on
    left_out: int  # matched the filters, and did not qualify
    why_skipped: list[Skipped]  # the most common reasons
    why_left_out: list[Skipped]

    @property
    def action(self) -> BulkAction:
        return BULK_ACTIONS[self.name]

    @property
    def items(self) -> int:
        return self.waiting + self.done + self.skipped

    @property
    def summary(self) -> str:
        amounts = f", for {describe_totals(self.totals)}" if self.totals else ""
        return f"{self.subject} to {self.action.verb}: {self.items}{amounts}"

    @property
    def result(self) -> str:
        rest = {"Skipped": self.skipped, "Still to do": self.waiting}
        return f"{self.action.done}: {self.done}" + "".join(f". {name}: {n}" for name, n in rest.items() if n)


def make_plan(
    connection: Connection,
    settings: Settings,
    scope: Scope,
    name: BulkName,
    criteria: Criteria,
    most: int | None = None,
) -> Plan:
    """Select the items and store them as they are now. It changes and locks none of them, so it may take long.

    A caller that cannot wait gives `most`, and a larger selection is refused.
    """
    action = BULK_ACTIONS[name]
    if criteria.since and criteria.until and criteria.since >= criteria.until:
        raise Refused("INVALID_PERIOD", "`since` must be before `until`")
    ids = action.select(connection, settings, scope, criteria._replace(limit=most and most + 1))
    if most is not None and len(ids) > most:
        found = f"more than {most:,} {action.noun} match, which is all that can be taken here"
        raise Refused("TOO_MANY", f"{found}: narrow the selection, or use the command")
    execute(
        connection,
        """
        DELETE FROM tallyhook.plans WHERE id IN (
            SELECT id FROM tallyhook.plans WHERE created_at < now() - interval '7 days' FOR UPDATE SKIP LOCKED)
        """,
    )
    plan_id = execute(
        connection,
        """
        INSERT INTO tallyhook.plans (agent_code, environment, action, subject)
        VALUES (:agent_code, :environment, :action, :subject) RETURNING id
        """,
        **scope._asdict(),
        action=name,
        subject=_subject(action, criteria),
    ).scalar_one()
    for start in range(0, len(ids), _EXAMINED_AT_ONCE):
        items = action.examine(connection, settings, scope, ids[start : start + _EXAMINED_AT_ONCE])
        execute(
            connection,
            """
            INSERT INTO tallyhook.plan_items (plan_id, id, name, revision, currency, amount, why_not, state)
            SELECT :plan_id, *, CASE WHEN why_not IS NULL THEN 'waiting' ELSE 'left_out' END
            FROM json_to_recordset(:items) AS new (
                id bigint, name text, revision text, currency text, amount numeric, why_not text)
            """,
            plan_id=plan_id,
            items=as_json(
                [each._replace(why_not=each.why_not and printable(each.why_not))._asdict() for each in items]
            ),
        )
    return read_plan(connection, scope, plan_id)


def read_plan(connection: Connection, scope: Scope, plan_id: int) -> Plan:
    """Read a plan of this merchant and environment. Raises Refused if there is none."""
    select = f"""
        SELECT p.id, action AS name, subject, created_at, approved_by,
               count(*) FILTER (WHERE state = 'waiting') AS waiting, count(*) FILTER (WHERE state = 'done') AS done,
               count(*) FILTER (WHERE state = 'skipped') AS skipped,
               count(*) FILTER (WHERE state = 'left_out') AS left_out
        FROM tallyhook.plans AS p LEFT JOIN tallyhook.plan_items ON plan_id = p.id
        WHERE p.id = :id AND {IN_SCOPE} GROUP BY p.id
    """
    row = execute(connection, select, id=plan_id, **scope._asdict()).mappings().first()
    if row is None:
        raise Refused("NOT_FOUND", f"there is no {scope.environment} selection {plan_id}; they are kept for a week")
    select = """
        SELECT currency, coalesce(sum(amount), 0) AS amount, count(*) - count(amount) AS unknown
        FROM tallyhook.plan_items WHERE plan_id = :id AND state <> 'left_out' AND currency IS NOT NULL
        GROUP BY currency ORDER BY currency
    """
    return Plan(
        **row,
        totals=rows_as(Total, execute(connection, select, id=plan_id)),
        why_skipped=_reasons(connection, plan_id, "skipped"),
        why_left_out=_reasons(connection, plan_id, "left_out"),
    )


def list_items(connection: Connection, plan: Plan, limit: int | None = None) -> list[Item]:
    """List the items that qualified, oldest first."""
    select = "SELECT * FROM tallyhook.plan_items WHERE plan_id = :id AND state <> 'left_out' ORDER BY id LIMIT :limit"
    return rows_as(Item, execute(connection, select, id=plan.id, limit=limit))


def require_runnable(settings: Settings, scope: Scope, plan: Plan) -> None:
    """Raise Refused, with the code NEEDS_APPROVAL, if the plan must be proposed to a second operator."""
    if plan.action.is_settlement and not plan.approved_by:
        require_within_limit(settings, scope, plan.totals)


def run_plan(database: Database, settings: Settings, scope: Scope, plan: Plan, by: Actor) -> Iterator[int]:
    """Act on the waiting items, and yield the size of each batch after its commit.

    An item is marked in the transaction that acts on it, so a run can be stopped, continued or doubled.
    """
    require_reason(by)
    require_runnable(settings, scope, plan)
    while size := _run_batch(database, settings, scope, plan, by):
        yield size


def find_changed(connection: Connection, settings: Settings, scope: Scope, plan: Plan) -> Item | None:
    """Find an item that would be skipped if the plan ran now."""
    items = list_items(connection, plan)
    for start in range(0, len(items), _EXAMINED_AT_ONCE):
        for item in _checked(connection, settings, scope, plan, items[start : start + _EXAMINED_AT_ONCE]):
            if item.why_not:
                return item
    return None


def mark_approved(connection: Connection, plan_id: int, operator: str) -> None:
    execute(connection, "UPDATE tallyhook.plans SET approved_by = :name WHERE id = :id", id=plan_id, name=operator)


def _run_batch(database: Database, settings: Settings, scope: Scope, plan: Plan, by: Actor) -> int:
    shown: list[Item] = []
    try:
        with database.transaction() as connection:
            lock_operator_actions(connection, scope)
            select = "SELECT * FROM tallyhook.plan_items WHERE plan_id = :id AND state = 'waiting' ORDER BY id LIMIT :n"
            shown = rows_as(Item, execute(connection, select, id=plan.id, n=plan.action.batch))
            if not shown:
                return 0
            items = _checked(connection, settings, scope, plan, shown)
            if unchanged := [item for item in items if not item.why_not]:
                plan.action.apply(connection, settings, scope, unchanged, by)
            _mark(connection, plan, items)
    except (Refused, Busy) as error:  # it was rolled back
        if not shown:
            raise
        with database.transaction() as connection:
            _mark(connection, plan, [item._replace(why_not=str(error)) for item in shown])
    return len(shown)


def _checked(connection: Connection, settings: Settings, scope: Scope, plan: Plan, shown: Sequence[Item]) -> list[Item]:
    """Give each item that no longer qualifies, or has changed, its reason to be skipped."""
    current = {item.id: item for item in plan.action.examine(connection, settings, scope, [each.id for each in shown])}

    def why_not(item: Item) -> str | None:
        if (now := current.get(item.id)) is None:
            return "it has been pruned"
        return now.why_not or (None if now.revision == item.revision else "it has changed since it was shown")

    return [item._replace(why_not=why_not(item)) for item in shown]


def _mark(connection: Connection, plan: Plan, items: Sequence[Item]) -> None:
    execute(
        connection,
        """
        UPDATE tallyhook.plan_items AS i
        SET state = CASE WHEN new.why_not IS NULL THEN 'done' ELSE 'skipped' END, why_not = new.why_not
        FROM json_to_recordset(:items) AS new (id bigint, why_not text)
        WHERE plan_id = :plan_id AND i.id = new.id AND i.id BETWEEN :first AND :last AND state = 'waiting'
        """,
        plan_id=plan.id,
        items=as_json([{"id": item.id, "why_not": item.why_not and printable(item.why_not)} for item in items]),
        first=items[0].id,
        last=items[-1].id,
    )


def _reasons(connection: Connection, plan_id: int, state: str) -> list[Skipped]:
    select = """
        SELECT why_not, count(*) AS items, (array_agg(name ORDER BY id))[1:5] AS examples FROM tallyhook.plan_items
        WHERE plan_id = :id AND state = :state GROUP BY why_not ORDER BY items DESC, min(id) LIMIT :limit
    """
    return rows_as(Skipped, execute(connection, select, id=plan_id, state=state, limit=MOST_REASONS))


def _subject(action: BulkAction, criteria: Criteria) -> str:
    which = with_default_state(criteria.messages or MessageFilter()) if action.noun == "messages" else MessageFilter()
    words = [
        criteria.kind or criteria.state or which.state,
        which.type,
        action.noun,
        (which.id or which.message_id) and f"with the id {which.id or which.message_id}",
        which.destination and f"for {which.destination}",
        which.order_no and f"about {which.order_no}",
        criteria.user_id and f"of {criteria.user_id}",
        criteria.since and f"saved from {criteria.since.isoformat()}",
        criteria.until and f"saved before {criteria.until.isoformat()}",
    ]
    return printable(" ".join(str(word) for word in words if word))
