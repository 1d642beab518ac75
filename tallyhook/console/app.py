"""The console's routes."""

from starlette.routing import BaseRoute

from tallyhook_shared.database.transactions import Database
from tallyhook_shared.settings.model import Settings


def console_routes(settings: Settings, database: Database) -> list[BaseRoute]:
    return []
