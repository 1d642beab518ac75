"""A second operator's approval: what `approve_above` forbids is proposed, and then approved, rejected or withdrawn.

Only the console calls this, because only there is an operator's name proved by a login.
"""

from contextlib import suppress

from tallyhook.operations.actions.engine import plans, runner
from tallyhook.operations.actions.engine.model import Context, action_named, revision_of
from tallyhook.operations.actions.engine.plans import Plan
from tallyhook.operations.actions.engine.previews import Preview, describe_sum
from tallyhook.operations.actions.engine.request import ActionRequest, Verdict
from tallyhook_shared.cases.actions import record_action
from tallyhook_shared.cases.proposals import Proposal, add_proposal, close_proposal, list_proposals, read_proposal
from tallyhook_shared.database.pages import PageRequest
from tallyhook_shared.errors import Refused
from tallyhook_shared.text import printable


def propose(context: Context, request: ActionRequest) -> tuple[Proposal, bool]:
    """Propose an action on one item. Returns the proposal, and False if the same one was waiting. Raises Refused."""
    runner.take_lock(context)
    preview = runner.preview(context, request)
    if preview.stake is None:
        raise Refused("DOES_NOT_FIT", "this needs no second operator")
    status, amount = request.verdict or (None, None)
    order_no, case = preview.stake.order_no, request.case_id and f"case {request.case_id}"
    words = (request.action.capitalize(), f"{case} about {order_no}" if case else order_no, status and f"as {status}")
    summary = " ".join(filter(None, words)) + (f", for {describe_sum([preview.money])}" if preview.money else "")
    what = {"action": request.action, "revision": preview.stake_revision, "order_no": order_no}
    return _add(context, what | {"status": status, "amount": amount}, summary=summary, case_id=request.case_id)


def propose_plan(context: Context, plan: Plan) -> tuple[Proposal, bool]:
    """Propose a bulk action, as `propose` does."""
    runner.take_lock(context)
    if plan.approved_by or plan.waiting < plan.items or not plans.waiting_stakes(context.connection, plan):
        raise Refused("DOES_NOT_FIT", "only a bulk action that decides money and has not begun can be proposed")
    revision = revision_of(None, [(item.id, item.revision) for item in plans.list_items(context.connection, plan)])
    return _add(context, {"action": plan.name, "revision": revision}, summary=plan.summary, plan_id=plan.id)


def preview_approval(context: Context, proposal: Proposal) -> Preview:
    """Show what approving would do. Raises Refused if the proposal is not waiting, or an item has changed."""
    _require_waiting(proposal)
    if proposal.plan_id:
        plan = plans.read_plan(context.connection, context.scope, proposal.plan_id)
        if changed := runner.find_changed(context, plan):
            raise _stale(proposal, f"{changed.name} has changed")
        return Preview(f"{plan.summary}.", warnings=[plan.action.effect])
    try:
        preview = runner.preview(context, _request(proposal))
    except Refused as refused:
        raise _stale(proposal, f"{proposal.order_no} or its case has changed", f" ({refused.message})") from None
    if preview.stake_revision != proposal.revision:
        raise _stale(proposal, f"{proposal.order_no} has changed")
    return preview


def approve(context: Context, id: int) -> Plan | None:
    """Approve another operator's proposal. One item is acted on at once; a plan is returned, for the caller to run."""
    connection, _, scope, by = context
    runner.take_lock(context)
    proposal = read_proposal(connection, scope, id)
    if by.operator == proposal.proposer:
        what = action_named(proposal.action).proposed_as
        raise Refused("OWN_PROPOSAL", f"you proposed this {what}, so another operator must approve it")
    context = context._replace(by=by._replace(proposer=proposal.proposer))
    _log(context, proposal, "approve")  # before the preview, since it changes a case's revision
    preview = preview_approval(context, proposal)
    close_proposal(connection, id, "approved", by.operator)
    if proposal.plan_id:
        plans.mark_approved(connection, proposal.plan_id, by.operator)
        return plans.read_plan(connection, scope, proposal.plan_id)
    runner.act(context, _request(proposal)._replace(revision=preview.revision))
    return None


def reject(context: Context, id: int) -> Proposal:
    """Reject a proposal, or withdraw one's own. Raises Refused."""
    runner.take_lock(context)
    _require_waiting(read_proposal(context.connection, context.scope, id))
    close_proposal(context.connection, id, "rejected", context.by.operator)
    proposal = read_proposal(context.connection, context.scope, id)
    _log(context, proposal, "withdraw" if proposal.state == "withdrawn" else "reject")
    return proposal


def _add(context: Context, what: dict[str, object], **more: object) -> tuple[Proposal, bool]:
    """Add a proposal, unless one with the same `what` can still be approved, and closes any case that this would."""
    connection, _, scope, by = context
    for same in list_proposals(connection, scope, PageRequest(), "waiting", **what).items:
        if same.amount == what.get("amount") and more.get("case_id") in (None, same.case_id):
            with suppress(Refused):
                preview_approval(context, same)
                return same, False
    proposal = add_proposal(
        connection, scope, {**what, **more, "proposer": by.operator, "reason": printable(by.reason, 1000)}
    )
    _log(context, proposal, "propose")
    return proposal, True


def _request(proposal: Proposal) -> ActionRequest:
    verdict = Verdict(proposal.status, proposal.amount) if proposal.status else None
    return ActionRequest(proposal.action, order_no=proposal.order_no, case_id=proposal.case_id, verdict=verdict)


def _log(context: Context, proposal: Proposal, step: str) -> None:
    connection, _, scope, by = context
    action, detail = f"{step} {proposal.action}", f"Proposal {proposal.id}, by {proposal.proposer}: {proposal.summary}."
    record_action(connection, scope, by, action, detail, case_id=proposal.case_id, order_no=proposal.order_no)


def _require_waiting(proposal: Proposal) -> None:
    if proposal.state == "expired":
        raise Refused("CLOSED", f"proposal {proposal.id} is more than a day old: propose it again")
    if proposal.state != "waiting":
        raise Refused("CLOSED", f"proposal {proposal.id} was {proposal.state} by {proposal.decided_by}")


def _stale(proposal: Proposal, what: str, how: str = "") -> Refused:
    since = f"since this {action_named(proposal.action).proposed_as} was proposed{how}"
    return Refused("STALE", f"{what} {since}, so it cannot be approved: reject it")
