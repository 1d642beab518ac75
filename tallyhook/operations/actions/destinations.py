"""What operators do to a destination: pause it, resume it, and move or discard its waiting messages."""

from sqlalchemy import Connection

from tallyhook_shared.cases.actions import Actor, record_action
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Refused
from tallyhook_shared.messages.alert_throttling import SUMMARY
from tallyhook_shared.messages.destinations import find_destination
from tallyhook_shared.messages.store import close_given_up
from tallyhook_shared.messages.stranded import watch_removed_destinations
from tallyhook_shared.outbox import store as outbox
from tallyhook_shared.queue import channels, tasks
from tallyhook_shared.queue.backlog import count_messages
from tallyhook_shared.queue.channels import destination_channel
from tallyhook_shared.settings.model import Settings
from tallyhook_shared.text import printable


def set_paused(connection: Connection, settings: Settings, scope: Scope, name: str, by: Actor, *, paused: bool) -> bool:
    """Pause or resume a destination, and return whether that changed anything.

    Calls in flight end as usual. Resuming also ends a Retry-After.
    """
    find_destination(settings, scope, name)
    channel = channels.lock(connection, destination_channel(scope, name))
    is_held = bool(channel.breaker.failures) and channel.is_held
    if channel.paused == paused and (paused or not is_held):
        return False
    channel.paused = paused
    if not paused:
        channel.held_until = channel.now
        if not channel.breaker.half_open:  # the pause must not count towards a minute of failures
            channel.breaker.reset()
        tasks.bring_channel_forward(connection, channel.name)
    channels.save(connection, channel)
    record_action(connection, scope, by, "pause destination" if paused else "resume destination", name)
    return True


def count_waiting(connection: Connection, scope: Scope, name: str) -> int:
    return count_messages(connection, destination_channel(scope, name))


def move(connection: Connection, settings: Settings, scope: Scope, old: str, new: str, by: Actor) -> int:
    """Give `new` the undelivered messages of `old`, except those of a type it does not take or that it has already."""
    target = find_destination(settings, scope, new)
    if old == new:
        raise Refused("SAME_DESTINATION", "name two different destinations")
    types: list[str] = [*target.types]
    if target.kind == "apprise" and "case.opened" in types:
        types.append(SUMMARY)
    waiting = tasks.lock_idle_messages(connection, destination_channel(scope, old))
    moved = outbox.readdress(connection, scope, old, new, types, waiting)
    tasks.move_to_channel(connection, moved, destination_channel(scope, new))
    if moved:
        close_given_up(connection, scope, old, f"moved to {new} by {by.operator}")
    elif not count_waiting(connection, scope, old):
        find_destination(settings, scope, old)  # a name with nothing under it is more likely mistyped than done
    return _conclude(connection, settings, scope, by, "move messages", len(moved), f"from {old} to {new}")


def discard(connection: Connection, settings: Settings, scope: Scope, name: str, by: Actor) -> int:
    """Stop trying the waiting messages of a destination. They are kept as failed, so this can be undone by a replay."""
    waiting = tasks.lock_idle_messages(connection, destination_channel(scope, name))
    tasks.drop(connection, waiting)
    outbox.fail(connection, waiting, printable(f"discarded by {by.operator}", 200))
    return _conclude(connection, settings, scope, by, "discard messages", len(waiting), f"for {name}")


def _conclude(
    connection: Connection, settings: Settings, scope: Scope, by: Actor, action: str, count: int, where: str
) -> int:
    if count:
        watch_removed_destinations(connection, settings)
        record_action(connection, scope, by, action, f"{count} {where}")
    return count
