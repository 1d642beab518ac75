"""How to reach a user: named values for the templates of reminders."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection

from tallyhook_shared.database.statements import IN_SCOPE, execute, insert_rows
from tallyhook_shared.domain.scope import Scope


def save_contact(connection: Connection, scope: Scope, user_id: str, contact: Mapping[str, str]) -> None:
    """Replace a user's whole contact."""
    replacing = "ON CONFLICT (user_id, agent_code, environment) DO UPDATE SET contact = excluded.contact"
    row = {**scope._asdict(), "user_id": user_id, "contact": dict(contact)}
    insert_rows(connection, "tallyhook.contacts", [row], replacing)


def read_contacts(connection: Connection, scope: Scope, user_ids: Collection[str]) -> dict[str, dict[str, str]]:
    select = f"SELECT user_id, contact FROM tallyhook.contacts WHERE user_id = ANY (:user_ids) AND {IN_SCOPE}"
    return {row.user_id: row.contact for row in execute(connection, select, scope, user_ids=list(user_ids))}
