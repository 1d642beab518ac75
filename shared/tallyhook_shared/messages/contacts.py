"""How to reach a user: named values for the templates of reminders."""

from collections.abc import Collection, Mapping

from sqlalchemy import Connection

from tallyhook_shared.database.statements import IN_SCOPE, as_json, execute
from tallyhook_shared.domain.scope import Scope


def save_contact(connection: Connection, scope: Scope, user_id: str, contact: Mapping[str, str]) -> None:
    """Replace a user's whole contact."""
    execute(
        connection,
        """
        INSERT INTO tallyhook.contacts (user_id, agent_code, environment, contact)
        VALUES (:user_id, :agent_code, :environment, :contact)
        ON CONFLICT (user_id, agent_code, environment) DO UPDATE SET contact = excluded.contact
        """,
        scope,
        user_id=user_id,
        contact=as_json(dict(contact)),
    )


def read_contacts(connection: Connection, scope: Scope, user_ids: Collection[str]) -> dict[str, dict[str, str]]:
    rows = execute(
        connection,
        f"""
        SELECT user_id, contact FROM tallyhook.contacts
        WHERE user_id = ANY (:user_ids) AND {IN_SCOPE}
        """,
        scope,
        user_ids=list(user_ids),
    )
    return {row.user_id: row.contact for row in rows}
