"""Showing a timeline's events, as text or as JSON."""

from base64 import b64encode
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import typer

from tallyhook.cli.output import say
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.domain.views import plain
from tallyhook_shared.text import printable

if TYPE_CHECKING:
    from tallyhook.operations.lookups.events import Event


def base64(body: bytes | None) -> str | None:
    return None if body is None else b64encode(body).decode()


def event_view(event: "Event") -> dict[str, Any]:
    return dict(plain(event), body=event.text, body_base64=base64(event.body))


def print_events(events: Iterable["Event"], scope: Scope, *, is_cut: bool = False) -> None:
    """Print events. A body stays on one line, uncut, so no part of it can pass for an event."""
    for event in events:
        elsewhere = f" (in {event.environment.upper()})" if event.environment != scope.environment else ""
        say("")
        say(f"{event.at:%Y-%m-%d %H:%M:%S} UTC  {event.title}{elsewhere}")
        lines = [f"{name.replace('_', ' ')}: {value}" for name, value in event.fields.items()]
        lines += [f"header {line}" for line in event.headers.split("\n")] if event.headers else []
        lines += [f"body: {event.text}"] if event.body is not None else []
        for line in lines:
            typer.echo("    " + printable(line, len(line)))
    if is_cut:
        say("")
        say("Some of the older repeats are left out.")
