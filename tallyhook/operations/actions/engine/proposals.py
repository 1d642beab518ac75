"""A second operator's approval: a settle above `approve_above` is proposed, and then approved or rejected.

Only the console calls this, because only there is an operator's name proved by a login.
"""

from datetime import datetime
from decimal import Decimal
from typing import Literal, NamedTuple

from sqlalchemy import Connection

from tallyhook.operations.actions.engine.plans import Plan, find_changed, mark_approved, read_plan
from tallyhook.operations.actions.engine.previews import Preview, require_revision, revision_of
from tallyhook.operations.case_facts import read_cases
from tallyhook.operations.cases import hold_case
from tallyhook.operations.orders import FinalStatus, Verdict, preview_settlement, require_family, settle_order
from tallyhook.operations.retrying import lock_operator_actions
from tallyhook.operations.totals import Total, describe_totals, total_of_orders
from tallyhook_shared.cases.actions import Actor, record_action
from tallyhook_shared.database.pages import Page, PageRequest, read_page
from tallyhook_shared.database.statements import IN_SCOPE, by_name, execute, first_as
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Refused
from tallyhook_shared.settings.model import Settings
from tallyhook_shared.text import printable

ProposalState = Literal["waiting", "approved", "rejected", "expired"]

_WAITING = "decision IS NULL AND created_at > now() - interval '1 day'"
_SELECT = f"""
    SELECT *, CASE WHEN {_WAITING} THEN 'waiting' ELSE coalesce(decision, 'expired') END AS state
    FROM tallyhook.proposals
"""


class Proposal(NamedTuple):
    """A proposed settle, of the order `order_no` or of the orders of the plan `plan_id`."""

    id: int
    created_at: datetime
    state: ProposalState
    proposer: str
    reason: str
    summary: str
    status: FinalStatus
    amount: Decimal | None
    order_no: str | None
    revision: str | None
    case_id: int | None
    plan_id: int | None
    decided_by: str | None
    decided_at: datetime | None

    @property
    def verdict(self) -> Verdict:
        return Verdict(self.status, self.amount)


def propose_settle(
    connection: Connection,
    scope: Scope,
    order_no: str,
    verdict: Verdict,
    by: Actor,
    revision: str,
    case_id: int | None = None,
) -> Proposal:
    """Propose to settle one order. `revision` is the preview's. Raises Refused."""
    require_revision(revision, preview_settlement(connection, scope, order_no, verdict).revision)
    order = require_family(connection, scope, order_no).order
    totals = total_of_orders([order]) if verdict.amount is None else [Total(order.currency, verdict.amount)]
    summary = f"{order_no} goes from {order.status} to {verdict.status}, for {describe_totals(totals)}"
    return _insert(connection, scope, by, summary, verdict, order_no=order_no, revision=revision, case_id=case_id)


def propose_case_settle(
    connection: Connection, settings: Settings, scope: Scope, case_id: int, verdict: Verdict, by: Actor, revision: str
) -> Proposal:
    """Propose to settle a case's order, and so close the case. `revision` is the case's. Raises Refused."""
    family = hold_case(connection, settings, scope, case_id, "settle", revision, verdict).family
    assert family, "settle fits only a case about a saved order"
    return propose_settle(connection, scope, family.order.order_no, verdict, by, revision_of(family), case_id)


def propose_plan(connection: Connection, scope: Scope, plan: Plan, by: Actor) -> Proposal:
    """Propose a bulk settle. Raises Refused."""
    if not plan.action.is_settlement or plan.approved_by or not plan.waiting or plan.waiting < plan.items:
        raise Refused("DOES_NOT_FIT", "only a bulk settle that has orders and has not begun can be proposed")
    return _insert(connection, scope, by, plan.summary, Verdict("FAILED"), plan_id=plan.id)


def read_proposal(connection: Connection, scope: Scope, id: int) -> Proposal:
    rows = execute(connection, f"{_SELECT} WHERE id = :id AND {IN_SCOPE}", id=id, **scope._asdict())
    if (proposal := first_as(Proposal, rows)) is None:
        raise Refused("NOT_FOUND", f"there is no {scope.environment} proposal {id}")
    return proposal


def list_proposals(
    connection: Connection, scope: Scope, page_request: PageRequest, state: ProposalState | None = None
) -> Page[Proposal]:
    return read_page(connection, _SELECT, page_request, by_name(Proposal), **scope._asdict(), state=state)


def count_waiting(connection: Connection, scope: Scope) -> int:
    select = f"SELECT count(*) FROM tallyhook.proposals WHERE {_WAITING} AND {IN_SCOPE}"
    return int(execute(connection, select, scope).scalar_one())


def preview_approval(connection: Connection, settings: Settings, scope: Scope, proposal: Proposal) -> Preview:
    """Show what approving would do. Raises Refused if the proposal is not waiting, or an order has changed."""
    _require_waiting(proposal)
    if proposal.order_no is None:
        plan = read_plan(connection, scope, proposal.plan_id or 0)
        if changed := find_changed(connection, settings, scope, plan):
            raise _stale(f"{changed.name} has changed")
        return Preview(f"{plan.summary}.", warnings=[plan.action.effect])
    if revision_of(require_family(connection, scope, proposal.order_no)) != proposal.revision:
        raise _stale(f"{proposal.order_no} has changed")
    if any(case.closed_at for case in read_cases(connection, [proposal.case_id or 0])):
        raise _stale(f"case {proposal.case_id} has closed")
    return preview_settlement(connection, scope, proposal.order_no, proposal.verdict)


def approve(connection: Connection, settings: Settings, scope: Scope, id: int, by: Actor) -> Plan | None:
    """Approve another operator's proposal. Raises Refused.

    One order is settled at once. For a bulk settle the approved plan is returned, and the caller runs it.
    """
    lock_operator_actions(connection, scope)
    proposal = read_proposal(connection, scope, id)
    if by.operator == proposal.proposer:
        raise Refused("OWN_PROPOSAL", "you proposed this settle, so another operator must approve it")
    preview_approval(connection, settings, scope, proposal)
    _decide(connection, scope, proposal, "approved", "approve settle", by)
    if proposal.order_no is None:
        mark_approved(connection, proposal.plan_id or 0, by.operator)
        return read_plan(connection, scope, proposal.plan_id or 0)
    case = next(iter(read_cases(connection, [proposal.case_id or 0])), None)
    settle_order(connection, settings, scope, proposal.order_no, proposal.verdict, by, proposal.revision or "", case)
    return None


def reject(connection: Connection, scope: Scope, id: int, by: Actor) -> None:
    """Reject a proposal. Its proposer may do so too, to withdraw it. Raises Refused."""
    lock_operator_actions(connection, scope)
    proposal = read_proposal(connection, scope, id)
    _require_waiting(proposal)
    _decide(connection, scope, proposal, "rejected", "reject settle", by)


def _insert(connection: Connection, scope: Scope, by: Actor, summary: str, verdict: Verdict, **of: object) -> Proposal:
    fields = {**scope._asdict(), **verdict._asdict(), **of}
    fields |= {"proposer": by.operator, "reason": printable(by.reason, 1000), "summary": summary}
    values = ", ".join(f":{name}" for name in fields)
    insert = f"INSERT INTO tallyhook.proposals ({', '.join(fields)}) VALUES ({values}) RETURNING id"
    proposal = read_proposal(connection, scope, execute(connection, insert, **fields).scalar_one())
    _record(connection, scope, proposal, "propose settle", by)
    return proposal


def _decide(
    connection: Connection, scope: Scope, proposal: Proposal, decision: ProposalState, action: str, by: Actor
) -> None:
    execute(
        connection,
        "UPDATE tallyhook.proposals SET decision = :decision, decided_by = :name, decided_at = now() WHERE id = :id",
        id=proposal.id,
        decision=decision,
        name=by.operator,
    )
    _record(connection, scope, proposal, action, by)


def _record(connection: Connection, scope: Scope, proposal: Proposal, action: str, by: Actor) -> None:
    detail = f"Proposal {proposal.id}, by {proposal.proposer}: {proposal.summary}."
    record_action(connection, scope, by, action, detail, case_id=proposal.case_id, order_no=proposal.order_no)


def _require_waiting(proposal: Proposal) -> None:
    if proposal.state == "expired":
        raise Refused("CLOSED", f"proposal {proposal.id} is more than a day old: propose the settle again")
    if proposal.state != "waiting":
        raise Refused("CLOSED", f"proposal {proposal.id} was {proposal.state} by {proposal.decided_by}")


def _stale(what: str) -> Refused:
    return Refused("STALE", f"{what} since this settle was proposed, so it cannot be approved: reject it")
