"""The ledger report: how each balance got from the start of a period to its end."""

from collections.abc import Iterator
from functools import reduce
from itertools import groupby

from sqlalchemy import Connection

from tallyhook.operations.reports.periods import Period
from tallyhook_shared.domain.amounts import EXACT, ZERO
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.ledger.periods import Line, sum_entries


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
    sums = sum_entries(connection, scope, *period, by_user=by_user, by_direction=by_direction, user_id=user_id)
    for (user, currency), group in groupby(sums, lambda line: (line.user_id, line.currency)):
        lines = list(group)
        if lines[0].line != "opening":
            lines.insert(0, Line(user, currency, "opening", None, ZERO, ZERO, ZERO))
        yield from lines
        available = reduce(EXACT.add, (line.available for line in lines))
        held = reduce(EXACT.add, (line.held for line in lines))
        yield Line(user, currency, "closing", None, available, held, EXACT.add(available, held))
