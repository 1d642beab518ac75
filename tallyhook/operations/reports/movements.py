"""The ledger report: how each balance got from the start of a period to its end."""

from collections.abc import Iterator
from decimal import Decimal
from functools import reduce
from itertools import groupby
from typing import Any, NamedTuple

from sqlalchemy import Connection

from tallyhook.operations.reports.periods import Period
from tallyhook_shared.database.snapshots import stream
from tallyhook_shared.database.statements import IN_SCOPE, by_name
from tallyhook_shared.domain.amounts import EXACT, ZERO, format_amount
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.ledger.subtotals import DIRECTION, SUMMED_UP_TO

_ENTRIES = f"""
    SELECT CASE WHEN :by_user THEN user_id END AS user_id, currency, created_at >= :start AS in_period,
           CASE WHEN :by_direction AND created_at >= :start THEN {DIRECTION} END AS direction,
           kind, 1 AS entries, available, held
    FROM tallyhook.entries AS e
    WHERE {IN_SCOPE} AND created_at < :end AND (CAST(:user_id AS text) IS NULL OR user_id = :user_id)
"""
_IS_CUT = "(first_at < :start AND last_at >= :start OR first_at < :end AND last_at >= :end)"
# OFFSET 0 keeps each block to one range of the primary key, whatever the statistics say.
_SUBTOTALS_AND_THE_REST = f"""
    SELECT CAST(NULL AS text) AS user_id, currency, first_at >= :start AS in_period,
           CASE WHEN :by_direction AND first_at >= :start THEN direction END AS direction,
           kind, entries, available, held
    FROM tallyhook.subtotals WHERE {IN_SCOPE} AND first_at < :end AND NOT {_IS_CUT}
    UNION ALL
    SELECT rest.* FROM (
        SELECT after_id, last_id FROM tallyhook.subtotals WHERE {IN_SCOPE} AND {_IS_CUT}
        UNION SELECT {SUMMED_UP_TO}, (SELECT max(id) FROM tallyhook.entries)) AS block,
    LATERAL ({_ENTRIES} AND id > block.after_id AND id <= block.last_id OFFSET 0) AS rest
"""


class Line(NamedTuple):
    user_id: str | None  # None when all users are added up
    currency: str
    line: str  # "opening", a kind of entry, or "closing"
    entries: int | None  # None on a balance
    available: Decimal
    held: Decimal
    direction: str | None = None  # only on the movements of a report by direction

    def view(self, *, by_direction: bool = False) -> dict[str, Any]:
        amounts = {"available": self.available, "held": self.held, "total": EXACT.add(self.available, self.held)}
        fields = {name: value for name, value in self._asdict().items() if by_direction or name != "direction"}
        return fields | {name: format_amount(amount) for name, amount in amounts.items()}


def columns(*, by_user: bool = False, by_direction: bool = False) -> list[str]:
    movement = ["direction"] * by_direction + ["line", "entries", "available", "held", "total"]
    return ["user_id"] * by_user + ["currency", *movement]


def report(
    connection: Connection,
    scope: Scope,
    period: Period,
    *,
    by_user: bool = False,
    by_direction: bool = False,
    user_id: str | None = None,
) -> Iterator[Line]:
    """For each currency, the opening balance, the movements and the closing balance. By user, it reads every entry."""
    rows = stream(
        connection,
        f"""
        SELECT user_id, currency, direction, CASE WHEN in_period THEN kind END AS line,
               CAST(sum(entries) AS bigint) AS entries, sum(available) AS available, sum(held) AS held
        FROM ({_ENTRIES if by_user or user_id is not None else _SUBTOTALS_AND_THE_REST}) AS parts
        GROUP BY 1, 2, 3, 4 ORDER BY 1, 2, 3 NULLS FIRST, 4 NULLS FIRST
        """,
        **scope._asdict(),
        **period._asdict(),
        by_user=by_user,
        by_direction=by_direction,
        user_id=user_id,
    )
    for (user, currency), group in groupby(map(by_name(Line), rows), lambda line: (line.user_id, line.currency)):
        lines = list(group)
        earlier = lines.pop(0) if lines[0].line is None else Line(user, currency, "", None, ZERO, ZERO)
        lines.insert(0, earlier._replace(line="opening", entries=None))
        yield from lines
        available = reduce(EXACT.add, (line.available for line in lines))
        yield Line(user, currency, "closing", None, available, reduce(EXACT.add, (line.held for line in lines)))
