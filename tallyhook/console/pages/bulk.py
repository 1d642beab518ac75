"""Bulk actions: choosing one, its count and sum, and acting on exactly the items that were counted."""

import time
from typing import get_args

from sqlalchemy import Connection
from starlette.responses import Response

from tallyhook.console.receipts import Result
from tallyhook.console.requests import ConsoleRequest
from tallyhook.operations.actions.engine import plans
from tallyhook.operations.actions.engine.case_kinds import KINDS
from tallyhook.operations.approval_limit import why_approval_is_needed
from tallyhook.operations.bulk.model import Criteria
from tallyhook.operations.bulk.registry import BulkName
from tallyhook.operations.lookups.overview import count_open_cases
from tallyhook.operations.retrying import Unapplied
from tallyhook_shared.cases.actions import require_reason
from tallyhook_shared.domain.cases import CaseKind
from tallyhook_shared.errors import Refused

LISTED = 50
MOST_ITEMS = 10_000  # so that counting them ends well within the time that a page has
STEP_SECONDS = 1.0


def choose(request: ConsoleRequest, only_retries: bool = False) -> Response:
    with request.database.transaction() as connection:
        open_cases = count_open_cases(connection, request.scope)
    return request.show(
        "bulk", only_retries=only_retries, open_cases=open_cases, kinds=KINDS, states=get_args(Unapplied)
    )


def confirm(request: ConsoleRequest) -> Response:
    if (name := request.choice("action", BulkName)) is None:
        raise Refused("INVALID_REQUEST", "choose an action")
    with request.database.transaction() as connection:
        criteria = Criteria(
            kind=request.choice("kind", CaseKind),
            state=request.choice("state", Unapplied),
            user_id=request.name(connection, "user"),
            since=request.optional_time("since"),
            until=request.optional_time("until"),
        )
        return show_plan(request, connection, name, criteria)


def show_plan(request: ConsoleRequest, connection: Connection, name: BulkName, criteria: Criteria) -> Response:
    """Store which items qualify now, and show them. The form carries only the id of that plan."""
    plan = plans.make_plan(connection, request.settings, request.scope, name, criteria, MOST_ITEMS)
    items = plans.list_items(connection, plan, LISTED)
    needs_approval = plan.action.is_settlement and why_approval_is_needed(request.settings, request.scope, plan.totals)
    return request.show("plan", plan=plan, items=items, needs_approval=needs_approval)


def run(request: ConsoleRequest, connection: Connection) -> Result:
    plan = plans.read_plan(connection, request.scope, request.number("plan"))
    require_reason(request.actor)
    plans.require_runnable(request.settings, request.scope, plan)
    return advance(request, connection, plan, request.place.url(plan.action.noun))


def advance(request: ConsoleRequest, connection: Connection, plan: plans.Plan, address: str) -> Result:
    """Work on a plan for a moment, and say how far it is.

    Its items commit in transactions of their own. So the form's first step does none of them: once any is done,
    there is a receipt which says that the work has begun.
    """
    if request.progress:
        stop_at = time.monotonic() + STEP_SECONDS
        for _ in plans.run_plan(request.database, request.settings, request.scope, plan, request.actor):
            if time.monotonic() >= stop_at:
                break
        plan = plans.read_plan(connection, request.scope, plan.id)
    notes = [_describe(group) for group in plan.why_skipped]
    return Result(f"{plan.result}.", address, notes, {"plan": plan.id} if plan.waiting else None)


def _describe(group: plans.Skipped) -> str:
    more = group.items - len(group.examples)
    return f"Skipped {', '.join(group.examples)}{f' and {more:,} more' if more else ''}: {group.why_not}."
