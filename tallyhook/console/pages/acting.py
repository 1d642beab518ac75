"""Acting on one item: a preview, and then the action or its proposal, all at one revision."""

from typing import NamedTuple

from sqlalchemy import Connection
from starlette.responses import Response

from tallyhook.console.receipts import Result
from tallyhook.console.requests import ConsoleRequest
from tallyhook.operations.actions.engine import proposals, runner
from tallyhook.operations.actions.engine.model import action_named
from tallyhook.operations.actions.engine.request import ActionRequest, read_verdict
from tallyhook_shared.cases.proposals import Proposal
from tallyhook_shared.orders.sending import read_pause

_NAMED_BY = {"order": "no", "case": "id", "notification": "key"}


class OneItem(NamedTuple):
    """An action as it is offered on the page of an order, a case or a notification."""

    page: str
    action: str

    @property
    def verb(self) -> str:
        return action_named(self.action).verb

    def confirm(self, request: ConsoleRequest) -> Response:
        with request.database.transaction() as connection:
            asked = self.read(request, request.optional("revision"))
            preview = runner.preview(request.context(connection), asked)
        about = self._about(request)
        carried = {name: request.optional(name) for name in ("status", "amount")}
        carried |= {"action": self.action, "revision": preview.revision}
        subject = f"case #{asked.case_id}" if self.page == "case" else f"{self.page} {asked.order_no or asked.key}"
        form = {"page": self.page, "verb": self.verb, "about": about, "carried": carried}
        return request.show("confirm", subject=subject, preview=preview, **form)

    def act(self, request: ConsoleRequest, connection: Connection) -> Result:
        done = runner.act(request.context(connection), self.read(request, request.text("revision")))
        return request.done(done.detail, self.page, **self._about(request))

    def _about(self, request: ConsoleRequest) -> dict[str, str]:
        return {_NAMED_BY[self.page]: request.text(_NAMED_BY[self.page])}

    def read(self, request: ConsoleRequest, revision: str | None) -> ActionRequest:
        return ActionRequest(
            self.action,
            revision=revision,
            order_no=request.text("no") if self.page == "order" else None,
            case_id=request.number("id") if self.page == "case" else None,
            key=request.text("key") if self.page == "notification" else None,
            verdict=read_verdict(request.text("status"), request.optional("amount")) if self.verb == "settle" else None,
        )


def propose(page: str, request: ConsoleRequest, connection: Connection) -> Result:
    asked = OneItem(page, request.text("action")).read(request, request.text("revision"))
    return proposed(request, *proposals.propose(request.context(connection), asked))


def proposed(request: ConsoleRequest, proposal: Proposal, is_new: bool) -> Result:
    first = "It is proposed." if is_new else f"{proposal.proposer} has proposed the same already."
    message = f"{first} Nothing changes unless another operator approves it within a day."
    return request.done(message, "proposal", id=proposal.id)


def sending(request: ConsoleRequest) -> Response:
    with request.database.transaction() as connection:
        pause = read_pause(connection, request.scope)
        asked = ActionRequest("resume sending" if pause else "pause sending")
        return request.show("sending", pause=pause, preview=runner.preview(request.context(connection), asked))


def change_sending(action: str, request: ConsoleRequest, connection: Connection) -> Result:
    done = runner.act(request.context(connection), ActionRequest(action, revision=request.text("revision")))
    return request.done(done.detail, "sending")
