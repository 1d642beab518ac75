"""Notifications, refused requests, and exact bodies."""

from typing import get_args

from starlette.responses import Response

from tallyhook.console.guards import HEADERS
from tallyhook.console.requests import ConsoleRequest
from tallyhook.operations.lookups.timeline import notification_story, refusal_story
from tallyhook_shared.errors import Refused
from tallyhook_shared.notifications.store import State, list_notifications, read_body, require_notification


def listing(request: ConsoleRequest) -> Response:
    with request.database.transaction() as connection:
        filters = request.choice("state", State), request.name(connection, "order")
        page = list_notifications(connection, request.scope, request.page_request, *filters)
    return request.show("notifications", page=page, states=get_args(State))


def one(request: ConsoleRequest) -> Response:
    with request.database.transaction() as connection:
        story = notification_story(connection, request.scope, request.text("key"))
    return request.show("notification", story=story)


def refusal(request: ConsoleRequest) -> Response:
    """Show the refused requests that have a key, or one by its id: a body that cannot be read has no key."""
    which = {"id": request.number("id")} if "id" in request.fields else {"key": request.text("key")}
    with request.database.transaction() as connection:
        events = refusal_story(connection, request.scope, **which)
    return request.show("refusal", events=events)


def body(request: ConsoleRequest) -> Response:
    """Give the body as a download, because a page must spell out some bytes and a browser must interpret none."""
    with request.database.transaction() as connection:
        notification = require_notification(connection, request.scope, request.text("key"))
        exact = read_body(connection, notification.id)
    if exact is None:
        raise Refused("NOT_FOUND", f"the body of {notification.key} has been pruned")
    disposition = f'attachment; filename="{request.scope.environment}-{notification.body_sha256.hex()[:12]}.json"'
    return Response(exact, 200, HEADERS | {"content-disposition": disposition}, "application/octet-stream")
