"""A second operator's approval: proposing a large settle, and approving or rejecting it."""

from typing import get_args

from sqlalchemy import Connection
from starlette.responses import Response

from tallyhook.console.pages import bulk
from tallyhook.console.receipts import Result
from tallyhook.console.requests import ConsoleRequest
from tallyhook.operations.actions.engine import proposals
from tallyhook.operations.actions.engine.plans import list_items, read_plan
from tallyhook.operations.actions.engine.proposals import Proposal, ProposalState
from tallyhook_shared.errors import Refused


def listing(request: ConsoleRequest) -> Response:
    state = request.choice("state", ProposalState)
    with request.database.transaction() as connection:
        page = proposals.list_proposals(connection, request.scope, request.page_request, state)
    return request.show("proposals", page=page, states=get_args(ProposalState))


def one(request: ConsoleRequest) -> Response:
    plan, items, preview, why_not = None, [], None, None
    with request.database.transaction() as connection:
        proposal = proposals.read_proposal(connection, request.scope, request.number("id"))
        try:
            if proposal.plan_id:
                plan = read_plan(connection, request.scope, proposal.plan_id)
                items = list_items(connection, plan, bulk.LISTED)
            if proposal.state == "waiting":
                preview = proposals.preview_approval(connection, request.settings, request.scope, proposal)
        except Refused as refused:
            why_not = refused.message
    return request.show("proposal", proposal=proposal, plan=plan, items=items, preview=preview, why_not=why_not)


def propose_for_order(request: ConsoleRequest, connection: Connection) -> Result:
    settle = request.text("no"), request.verdict, request.actor, request.text("revision")
    return _proposed(request, proposals.propose_settle(connection, request.scope, *settle))


def propose_for_case(request: ConsoleRequest, connection: Connection) -> Result:
    settle = request.number("id"), request.verdict, request.actor, request.text("revision")
    return _proposed(request, proposals.propose_case_settle(connection, request.settings, request.scope, *settle))


def propose_in_bulk(request: ConsoleRequest, connection: Connection) -> Result:
    plan = read_plan(connection, request.scope, request.number("plan"))
    return _proposed(request, proposals.propose_plan(connection, request.scope, plan, request.actor))


def approve(request: ConsoleRequest, connection: Connection) -> Result:
    id, scope = request.number("id"), request.scope
    if request.progress:
        plan = read_plan(connection, scope, request.progress["plan"])
    elif approved := proposals.approve(connection, request.settings, scope, id, request.actor):
        plan = approved
    else:
        summary = proposals.read_proposal(connection, scope, id).summary
        return request.done(f"Approved and booked: {summary}.", "proposal", id=id)
    return bulk.advance(request, connection, plan, request.place.url("proposal", id=id))


def reject(request: ConsoleRequest, connection: Connection) -> Result:
    id = request.number("id")
    proposals.reject(connection, request.scope, id, request.actor)
    return request.done(f"Proposal {id} is rejected. No money has moved.", "proposal", id=id)


def _proposed(request: ConsoleRequest, proposal: Proposal) -> Result:
    message = "The settle is proposed. No money moves unless another operator approves it within a day."
    return request.done(message, "proposal", id=proposal.id)
