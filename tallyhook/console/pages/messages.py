"""Messages, and one with its body."""

from typing import get_args

from starlette.responses import Response

from tallyhook.console.requests import ConsoleRequest
from tallyhook_shared.database.pages import PageRequest
from tallyhook_shared.domain.deliveries import MessageState
from tallyhook_shared.domain.messages import MessageType
from tallyhook_shared.errors import Refused
from tallyhook_shared.messages import store


def listing(request: ConsoleRequest) -> Response:
    with request.database.transaction() as connection:
        state, type = request.choice("state", MessageState), request.choice("type", MessageType)
        which = store.MessageFilter(state, request.optional("destination"), type, request.name(connection, "order"))
        page = store.list_messages(connection, request.scope, request.page_request, which)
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
