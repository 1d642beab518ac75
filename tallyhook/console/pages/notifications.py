"""Notifications, their exact bodies, and retrying one."""

from typing import get_args

from starlette.responses import Response

from tallyhook.console.guards import HEADERS
from tallyhook.console.visits import Visit
from tallyhook.operations.retrying import preview_notification_retry, retry_notification
from tallyhook.operations.timeline import notification_story
from tallyhook_shared.errors import Refused
from tallyhook_shared.notifications.store import State, list_notifications, read_body, require_notification


def listing(visit: Visit) -> Response:
    filters = visit.choice("state", State), visit.optional("order")
    with visit.database.transaction() as connection:
        page = list_notifications(connection, visit.scope, visit.window, *filters)
    return visit.show("notifications", page=page, states=get_args(State))


def one(visit: Visit) -> Response:
    with visit.database.transaction() as connection:
        story = notification_story(connection, visit.scope, visit.text("key"))
    return visit.show("notification", story=story)


def body(visit: Visit) -> Response:
    """As a download, because a page must spell out some bytes and a browser must not interpret any."""
    with visit.database.transaction() as connection:
        notification = require_notification(connection, visit.scope, visit.text("key"))
        exact = read_body(connection, notification.id)
    if exact is None:
        raise Refused("NOT_FOUND", f"the body of {notification.key} has been pruned")
    disposition = f'attachment; filename="{visit.scope.environment}-{notification.body_sha256.hex()[:12]}.json"'
    return Response(exact, 200, HEADERS | {"content-disposition": disposition}, "application/octet-stream")


def confirm_retry(visit: Visit) -> Response:
    key = visit.text("key")
    with visit.database.transaction() as connection:
        preview = preview_notification_retry(connection, visit.scope, key)
    form = {"page": "notification", "verb": "retry", "about": {"key": key}, "carried": {}}
    return visit.show("confirm", subject=f"notification {key}", preview=preview, **form)


def retry(visit: Visit) -> Response:
    with visit.database.transaction() as connection:
        retry_notification(connection, visit.scope, visit.text("key"), visit.signature)
    return visit.go("notification", key=visit.text("key"), done=1)
