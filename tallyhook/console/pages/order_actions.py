"""Acting on one order: a preview, and then the action, which is refused if the order has changed in between."""

from contextlib import suppress
from typing import Literal

from sqlalchemy import Connection
from starlette.responses import Response

from tallyhook.console.receipts import Result
from tallyhook.console.requests import ConsoleRequest
from tallyhook.operations.actions.engine.previews import require_revision, revision_of
from tallyhook.operations.actions.sending import preview_cancel, preview_resend
from tallyhook.operations.orders import QUERY_PREVIEW, cancel_order, query_order, require_family, resend_order
from tallyhook.operations.settling import preview_settle, settle_alone
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Refused

Verb = Literal["query", "resend", "cancel", "settle"]


def fitting_verbs(connection: Connection, scope: Scope, order_no: str) -> list[str]:
    """Find which of resending and cancelling an undecided order qualifies for."""
    verbs = []
    for verb, preview in (("resend", preview_resend), ("cancel", preview_cancel)):
        with suppress(Refused):
            preview(connection, scope, order_no)
            verbs.append(verb)
    return verbs


def confirm(verb: Verb, request: ConsoleRequest) -> Response:
    order_no, scope = request.text("no"), request.scope
    with request.database.transaction() as connection:
        if verb == "settle":
            preview = preview_settle(connection, request.settings, scope, order_no, request.verdict)
        elif verb == "resend":
            preview = preview_resend(connection, scope, order_no)
        elif verb == "cancel":
            preview = preview_cancel(connection, scope, order_no)
        else:
            require_family(connection, scope, order_no)
            preview = QUERY_PREVIEW
    carried = {"revision": preview.revision, "status": request.optional("status"), "amount": request.optional("amount")}
    form = {"page": "order", "verb": verb, "about": {"no": order_no}, "carried": carried}
    return request.show("confirm", subject=f"order {order_no}", preview=preview, **form)


def act(verb: Verb, request: ConsoleRequest, connection: Connection) -> Result:
    order_no, settings, scope, by = request.text("no"), request.settings, request.scope, request.actor
    if verb == "query":
        return request.done(query_order(connection, scope, order_no, by), "order", no=order_no)
    revision = request.text("revision")
    require_revision(revision, revision_of(require_family(connection, scope, order_no)))
    if verb == "settle":
        done = settle_alone(connection, settings, scope, order_no, request.verdict, by, revision)
    elif verb == "resend":
        done = resend_order(connection, settings, scope, order_no, by)
    else:
        cancel_order(connection, settings, scope, order_no, by)
        done = f"{order_no} is cancelled, and is never sent."
    return request.done(done, "order", no=order_no)
