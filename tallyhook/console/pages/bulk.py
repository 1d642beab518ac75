"""Retrying in bulk. Only what was counted on the page is retried, and not what has come since."""

import time
from typing import Literal, get_args

from starlette.responses import Response

from tallyhook.console.visits import Visit
from tallyhook.operations import retrying
from tallyhook.operations.retrying import RetryableKind, Unapplied
from tallyhook_shared.errors import Refused

_SECONDS = 20  # then it answers, before a proxy gives up, and the page shows how many are left


def counts(visit: Visit) -> Response:
    scope = visit.scope
    with visit.database.transaction() as connection:
        cases = {kind: retrying.count_retryable_cases(connection, scope, kind) for kind in get_args(RetryableKind)}
        states = {each: retrying.count_retryable_notifications(connection, scope, each) for each in get_args(Unapplied)}
    return visit.show("retry", cases=cases, notifications=states)


def retry(visit: Visit) -> Response:
    if (what := visit.choice("what", Literal[RetryableKind, Unapplied])) is None:
        raise Refused("INVALID_REQUEST", "say what to retry")
    done, stop_at = 0, time.monotonic() + _SECONDS
    up_to: int | None = visit.number("up_to")
    while up_to and time.monotonic() < stop_at:
        with visit.database.transaction() as connection:
            if what in get_args(Unapplied):
                items, up_to = retrying.retry_notifications(connection, visit.scope, visit.signature, up_to, what)
            else:
                items, up_to = retrying.retry_cases(
                    connection, visit.settings, visit.scope, visit.signature, up_to, what
                )
        done += items
    return visit.go("retry", done=done)
