"""Messages whose destination was renamed or removed. They wait, under one case, until moved or discarded."""

from sqlalchemy import Connection

from tallyhook_shared.cases.lookups import causes_of_kind
from tallyhook_shared.cases.store import close_causes, open_cases
from tallyhook_shared.domain.cases import NewCase, cause
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.queue.backlog import waiting_messages
from tallyhook_shared.queue.channels import destination_channel
from tallyhook_shared.settings.model import Settings

_REMOVED = " (removed)"


def watch_removed_destinations(connection: Connection, settings: Settings) -> bool:
    """Open a case for each removed destination that has messages waiting, and close those that no longer hold.

    It waits until a message is 30 s overdue, since settings differ for a moment during a deployment.
    """
    known = [
        destination_channel(scope, name) for scope, table in settings.scopes.items() for name in table.destinations
    ]
    stranded = waiting_messages(connection, but=known)
    lasting = [cause("destination_down", about) for about in (*known, *(row.channel + _REMOVED for row in stranded))]
    gone = causes_of_kind(connection, "destination_down", but=lasting)
    close_causes(connection, gone, "the settings or the waiting messages have changed")
    cases = []
    for row in (row for row in stranded if row.overdue_seconds > 30):
        scope, name = Scope(row.agent_code, row.environment), row.destination
        if scope not in settings.scopes and scope.agent_code in settings.by_agent_code:
            scope = settings.by_agent_code[scope.agent_code].home  # where somebody still looks
        detail = (
            f"The {row.environment} destination {name} is no longer in the settings. Messages waiting for it:"
            f" {row.items}. Put it back, or use `tallyhook destinations move` or `discard`."
        )
        about = row.channel + _REMOVED
        cases.append(NewCase(scope, "destination_down", about, detail, destination=name))
    open_cases(connection, settings, cases)
    return False
