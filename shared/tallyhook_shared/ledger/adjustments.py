"""Money that enters or leaves a wallet other than through the platform: deposits, payouts, corrections."""

from collections.abc import Collection
from decimal import Decimal
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook_shared.cases.actions import Actor, NewAction
from tallyhook_shared.database.statements import as_json, by_name, execute
from tallyhook_shared.domain.amounts import ZERO, format_amount
from tallyhook_shared.domain.scope import Environment, Scope
from tallyhook_shared.ledger.posting import NewEntry
from tallyhook_shared.ledger.statements import Entry


class Reference(NamedTuple):
    """The key of an adjustment."""

    agent_code: str
    environment: Environment
    reference: str


class Adjustment(NamedTuple):
    reference: str
    user_id: str
    currency: str
    amount: Decimal
    by: Actor

    def entry(self, scope: Scope) -> NewEntry:
        reference, user_id, currency, amount, by = self
        return NewEntry(
            *scope, user_id, currency, "adjustment", amount, ZERO, None, None, reference, by.reason, by.operator
        )

    def action(self, scope: Scope) -> NewAction:
        detail = f"{format_amount(self.amount)} {self.currency} for {self.user_id}, as {self.reference}."
        return NewAction(scope, self.by, "adjust", detail)

    def repeats(self, entry: Entry | NewEntry) -> bool:
        asked = self.user_id, self.currency, self.amount, self.by.reason
        return asked == (entry.user_id, entry.currency, entry.available, entry.reason)


def lock_references(connection: Connection, references: Collection[Reference]) -> None:
    """Make a concurrent repeat wait and get its answer, instead of an error. The guard itself is the unique index."""
    if references:
        lock = "SELECT pg_advisory_xact_lock(hashtextextended(key, 0)) FROM json_array_elements_text(:keys) AS key"
        execute(connection, lock, keys=as_json(sorted(map("\n".join, references))))


def find_adjustments(connection: Connection, references: Collection[Reference]) -> dict[Reference, Entry]:
    if not references:
        return {}
    rows = execute(
        connection,
        """
        SELECT e.*, NULL AS order_no, NULL AS direction FROM jsonb_array_elements(:keys) AS key, LATERAL (
            SELECT * FROM tallyhook.entries
            WHERE agent_code = key ->> 0 AND environment = key ->> 1 AND reference = key ->> 2 LIMIT 1) AS e
        """,
        keys=as_json([tuple(each) for each in references]),
    )
    return {Reference(row.agent_code, row.environment, row.reference): by_name(Entry)(row) for row in rows}
