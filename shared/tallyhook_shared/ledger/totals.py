"""All users' balances together."""

from sqlalchemy import Connection

from tallyhook_shared.database.statements import IN_SCOPE, execute, rows_as
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.ledger.statements import Balance


def total_balances(connection: Connection, scope: Scope) -> list[Balance]:
    select = f"""
        SELECT currency, sum(available) AS available, sum(held) AS held FROM tallyhook.balances
        WHERE {IN_SCOPE} GROUP BY currency ORDER BY currency
    """
    return rows_as(Balance, execute(connection, select, scope))
