"""Locked balances, against which a batch tries its entries in turn before it posts those that are covered."""

from collections.abc import Collection, Iterable
from decimal import Decimal
from operator import attrgetter

from sqlalchemy import Connection

from tallyhook_shared.database.statements import as_json, execute, rows_of
from tallyhook_shared.domain.amounts import EXACT, format_amount
from tallyhook_shared.errors import Refused
from tallyhook_shared.ledger.posting import NewEntry

_KEYS = f"{rows_of('tallyhook.balances')} AS key"
# Only a row can be locked, so a balance that has none gets one. The order is that in which `post` locks them.
_LOCK = f"""
    INSERT INTO tallyhook.balances AS b (user_id, agent_code, environment, currency, available, held)
    SELECT user_id, agent_code, environment, currency, 0, 0 FROM {_KEYS} ORDER BY 1, 2, 3, 4
    ON CONFLICT (user_id, agent_code, environment, currency) DO UPDATE SET held = b.held
    RETURNING user_id, agent_code, environment, currency, available, xmax = 0 AS is_new
"""
_REMOVE = f"""
    DELETE FROM tallyhook.balances WHERE ctid = ANY (ARRAY(
        SELECT (SELECT ctid FROM tallyhook.balances AS b
                WHERE (b.user_id, b.agent_code, b.environment, b.currency)
                    = (key.user_id, key.agent_code, key.environment, key.currency))
        FROM {_KEYS}))
"""

_KEY_FIELDS = ("user_id", "agent_code", "environment", "currency")
_Key = tuple[str, ...]
_key_of = attrgetter(*_KEY_FIELDS)


class LockedBalances:
    def __init__(self, connection: Connection, possible: Collection[NewEntry]) -> None:
        """Lock the balance of each entry that the batch may post."""
        self._connection = connection
        self._available: dict[_Key, Decimal] = {}
        self._unused: set[_Key] = set()  # rows that were made only to be locked
        for row in execute(connection, _LOCK, rows=_encoded(map(_key_of, possible))).all() if possible else ():
            self._available[_key_of(row)] = row.available
            if row.is_new:
                self._unused.add(_key_of(row))

    def count(self, entry: NewEntry, *, refuse_overdraft: bool) -> None:
        """Count an entry that will be posted. Raises Refused on an overdraft if asked to, and then counts nothing."""
        key = _key_of(entry)
        had = self._available[key]
        left = EXACT.add(had, entry.available)
        if refuse_overdraft and entry.available < 0 and left < 0:
            needed = f"{format_amount(entry.available.copy_negate())} {entry.currency}"
            raise Refused("INSUFFICIENT_FUNDS", f"this needs {needed}, and {format_amount(had)} is available")
        self._available[key] = left
        self._unused.discard(key)

    def remove_unused(self) -> None:
        """Call before the commit, so that a refused request leaves no balance behind."""
        if self._unused:
            execute(self._connection, _REMOVE, rows=_encoded(self._unused))


def _encoded(keys: Iterable[_Key]) -> str:
    return as_json([dict(zip(_KEY_FIELDS, key, strict=True)) for key in set(keys)])
