"""From a destination's settings to its line."""

from typing import Any

from tallyhook_shared.errors import Refused
from tallyhook_shared.scope import Scope
from tallyhook_shared.settings.destinations import Destination
from tallyhook_shared.settings.model import Settings
from tallyhook_workers.destinations.http import HttpSender
from tallyhook_workers.destinations.line import DestinationLine
from tallyhook_workers.engine.work import Line


def destination_line(settings: Settings, scope: Scope, name: str, destination: Destination) -> Line[Any, Any]:
    """Connects to nothing. Raises Refused if the destination cannot work."""
    if destination.kind != "http":
        raise Refused("INVALID_SETTINGS", f"destination {name}: the kind {destination.kind} is not supported yet")
    return DestinationLine(settings, scope, name, HttpSender(destination))


def check_destinations(settings: Settings) -> None:
    """Called at start, so that a mistake is named before the first message meets it."""
    for scope, table in settings.scopes.items():
        for name, destination in table.destinations.items():
            destination_line(settings, scope, name, destination)
