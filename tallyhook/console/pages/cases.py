"""Cases, and acting on one: the case, then a preview, then the action, all at one revision."""

from typing import get_args

from sqlalchemy import Connection
from starlette.responses import Response

from tallyhook.console.receipts import Result
from tallyhook.console.requests import ConsoleRequest
from tallyhook.operations import cases
from tallyhook.operations.actions.engine.previews import require_revision, revision_of
from tallyhook.operations.orders import Verdict
from tallyhook_shared.cases.store import CaseState, list_cases
from tallyhook_shared.domain.cases import CaseKind


def listing(request: ConsoleRequest) -> Response:
    state: CaseState = request.choice("state", CaseState) or "open"
    with request.database.transaction() as connection:
        page = list_cases(connection, request.scope, request.page_request, state, request.choice("kind", CaseKind))
    return request.show("cases", page=page, states=get_args(CaseState), kinds=get_args(CaseKind))


def one(request: ConsoleRequest) -> Response:
    with request.database.transaction() as connection:
        file = cases.read_case(connection, request.settings, request.scope, request.number("id"))
    return request.show("case", file=file)


def confirm(action: cases.Action, request: ConsoleRequest) -> Response:
    id = request.number("id")
    with request.database.transaction() as connection:
        preview = cases.preview_action(
            connection, request.settings, request.scope, id, action, _verdict(action, request)
        )
    require_revision(request.text("revision"), preview.revision)
    carried = {name: request.optional(name) for name in ("revision", "status", "amount")}
    carried["effect"] = revision_of(None, preview.summary)
    form = {"page": "case", "verb": action, "about": {"id": id}, "carried": carried}
    return request.show("confirm", subject=f"case #{id}", preview=preview, **form)


def act(action: cases.Action, request: ConsoleRequest, connection: Connection) -> Result:
    id, revision, verdict = request.number("id"), request.text("revision"), _verdict(action, request)
    if action == "retry":  # more messages can have failed under the same case, and only those shown may be sent
        preview = cases.preview_action(connection, request.settings, request.scope, id, action)
        require_revision(request.text("effect"), revision_of(None, preview.summary))
    done = cases.act(connection, request.settings, request.scope, id, action, request.actor, revision, verdict)
    return request.done(done, "case", id=id)


def _verdict(action: cases.Action, request: ConsoleRequest) -> Verdict | None:
    return request.verdict if action == "settle" else None
