"""Messages, and replaying them."""

from typing import get_args

from sqlalchemy import Connection
from starlette.responses import Response

from tallyhook.console.pages.bulk import show_plan
from tallyhook.console.requests import ConsoleRequest
from tallyhook.operations.bulk.model import Criteria
from tallyhook_shared.database.pages import PageRequest
from tallyhook_shared.domain.messages import MessageState, MessageType
from tallyhook_shared.errors import Refused
from tallyhook_shared.outbox import lookups as store


def listing(request: ConsoleRequest) -> Response:
    with request.database.transaction() as connection:
        page = store.list_messages(connection, request.scope, request.page_request, _selection(request, connection))
    choices = {"states": get_args(MessageState), "types": get_args(MessageType)}
    return request.show("messages", page=page, destinations=request.settings.destinations(request.scope), **choices)


def one(request: ConsoleRequest) -> Response:
    id = request.number("id")
    with request.database.transaction() as connection:
        found = store.list_messages(connection, request.scope, PageRequest(1), store.MessageFilter(id=id)).items
        if not found:
            raise Refused("NOT_FOUND", f"there is no {request.scope.environment} message {id}; old ones are pruned")
        body = store.read_body(connection, id)
    return request.show("message", message=found[0], body=body)


def confirm_replay(request: ConsoleRequest) -> Response:
    with request.database.transaction() as connection:
        return show_plan(request, connection, "replay", Criteria(messages=_selection(request, connection)))


def _selection(request: ConsoleRequest, connection: Connection) -> store.MessageFilter:
    return store.MessageFilter(
        state=request.choice("state", MessageState),
        destination=request.optional("destination"),
        type=request.choice("type", MessageType),
        order_no=request.name(connection, "order"),
        id=request.number("id") if "id" in request.fields else None,
    )
