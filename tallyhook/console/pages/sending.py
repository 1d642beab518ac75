"""Pausing and resuming sends to the platform."""

from sqlalchemy import Connection
from starlette.responses import Response

from tallyhook.console.receipts import Result
from tallyhook.console.requests import ConsoleRequest
from tallyhook.operations.actions.sending import (
    PAUSE_PREVIEW,
    describe_pause,
    pause_sending,
    preview_resume,
    resume_sending,
)
from tallyhook_shared.errors import Refused
from tallyhook_shared.orders.sending import read_pause


def state(request: ConsoleRequest) -> Response:
    with request.database.transaction() as connection:
        current = read_pause(connection, request.scope)
        resuming = preview_resume(connection, request.scope) if current else None
    return request.show("sending", pause=resuming and current, preview=resuming or PAUSE_PREVIEW)


def pause(request: ConsoleRequest, connection: Connection) -> Result:
    return request.done(pause_sending(connection, request.scope, request.actor), "sending")


def resume(request: ConsoleRequest, connection: Connection) -> Result:
    """Lift the pause that was shown, and no later one."""
    current = read_pause(connection, request.scope)
    if current and current.paused_at != request.time("paused_at"):
        raise Refused("STALE", f"sending has been resumed since this was shown, and then {describe_pause(current)}")
    return request.done(resume_sending(connection, request.scope, request.actor), "sending")
