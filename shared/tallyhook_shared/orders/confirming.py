"""Applying a query's answer to the books, under the rule of no silent difference."""

from datetime import datetime

from sqlalchemy import Connection

from tallyhook_shared.database.statements import execute
from tallyhook_shared.domain.confirmation import Lookup, Ruling, is_checked, rule_on, through_original
from tallyhook_shared.domain.orders import Confirmation, Order, Report
from tallyhook_shared.domain.rules import confirmed
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.domain.submission import History
from tallyhook_shared.orders.books import Books
from tallyhook_shared.orders.findings import finding_case


def apply_lookup(
    books: Books, asked: Order, said: Lookup, history: History, asked_at: datetime, source: str
) -> Ruling | None:
    """Book what a query said, and return the ruling on the order if there is one.

    `asked` is the order as it was when the query began. A result that is newer than that is not judged by it.
    """
    order = books[asked.name]
    is_judged = is_checked(order) and (order.status, order.unconfirmed_since) == (asked.status, asked.unconfirmed_since)
    if order.original_id and (original := books.partner(order)):
        if isinstance(said, Report):
            books.report(original.name, said, source)
        others = (each for each in books.reversals(order.original_id) if each.id != order.id)
        said = through_original(said, another_succeeded=any(each.status == "SUCCESS" for each in others))
        source += " for its original"
    elif isinstance(said, Report) and not is_judged:
        books.report(order.name, said, source)
    if not is_judged:
        return None

    ruling = rule_on(order, said, was_named=history.was_named, asked_at=asked_at)
    if ruling.case:
        word = said.status if isinstance(said, Report) and ruling.case == "mismatch" else ruling.differences[0].reported
        books.cases.append(finding_case(order, word, ruling.case, ruling.differences, source))
    if ruling.then == "confirmed":
        if isinstance(said, Report) and not order.is_reversal:
            books.report(order.name, said, source)
        elif order.confirmation:
            books.change(confirmed(order) if order.is_reversal else order._replace(confirmation=None))
    elif said is not None:
        state: Confirmation = "disputed" if ruling.then == "disputed" else "unconfirmed"
        if order.confirmation != state:
            books.change(order._replace(confirmation=state, unconfirmed_since=order.unconfirmed_since or books.now))
    return ruling


def count_unconfirmed(connection: Connection) -> dict[tuple[Scope, Confirmation], int]:
    """Count the results that lack the platform's word."""
    rows = execute(
        connection,
        """
        SELECT agent_code, environment, confirmation, count(*) AS orders FROM tallyhook.orders
        WHERE confirmation IS NOT NULL GROUP BY 1, 2, 3
        """,
    )
    return {(Scope(row.agent_code, row.environment), row.confirmation): row.orders for row in rows}
