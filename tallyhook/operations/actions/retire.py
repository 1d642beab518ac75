"""Retiring a merchant that has left the settings, so that its open work and cases keep no alert firing."""

from decimal import Decimal
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook.operations.lookups.overview import count_open_cases
from tallyhook.operations.retrying import lock_operator_actions
from tallyhook_shared.cases.actions import Actor, record_action
from tallyhook_shared.cases.store import close_causes
from tallyhook_shared.database.statements import IN_SCOPE, execute, rows_as
from tallyhook_shared.domain.cases import Case, CaseKind
from tallyhook_shared.domain.scope import ENVIRONMENTS, Environment, Scope
from tallyhook_shared.errors import Refused
from tallyhook_shared.notifications.parked import release_parked
from tallyhook_shared.notifications.store import CallbackOutcome
from tallyhook_shared.queue.backlog import backlog_by_lane
from tallyhook_shared.settings.model import Settings
from tallyhook_shared.text import printable
from tallyhook_workers.registry import give_up_scope


class Wallets(NamedTuple):
    """All users' balances in one currency."""

    currency: str
    available: Decimal
    held: Decimal


class Remains(NamedTuple):
    """What is left of a merchant in one environment."""

    environment: Environment
    tasks: int
    open_cases: dict[CaseKind, int]
    undecided_orders: int
    unconfirmed_orders: int
    balances: list[Wallets]

    @property
    def is_open(self) -> bool:
        return bool(self.tasks or self.open_cases)


def read_remains(connection: Connection, settings: Settings, agent_code: str) -> list[Remains]:
    """Read what is left in each environment that has anything. Raises Refused for a current or unknown merchant."""
    if agent_code in settings.by_agent_code:
        raise Refused("STILL_CONFIGURED", f"{agent_code} is still in the settings: take it out of them first")
    found = [_remains(connection, Scope(agent_code, environment)) for environment in ENVIRONMENTS]
    found = [
        each for each in found if each.is_open or each.undecided_orders or each.unconfirmed_orders or each.balances
    ]
    if not found:
        raise Refused("UNKNOWN_MERCHANT", f"no work, case, open order or balance has the agent code {agent_code}")
    return found


def retire(connection: Connection, settings: Settings, agent_code: str, by: Actor) -> str:
    """Drop the merchant's tasks and close its cases. Its orders, balances and history stay as they are.

    The cases give up their causes, so that whatever is still wrong opens a new one if the merchant comes back.
    """
    lock_operator_actions(connection, Scope(agent_code, ENVIRONMENTS[0]))
    note, done = printable(f"retired by {by.operator}", 200), []
    for remains in (each for each in read_remains(connection, settings, agent_code) if each.is_open):
        scope = Scope(agent_code, remains.environment)
        dropped = sum(give_up_scope(connection, scope, note).values())
        select = f"SELECT * FROM tallyhook.cases WHERE closed_at IS NULL AND {IN_SCOPE} ORDER BY id"
        cases = rows_as(Case, execute(connection, select, scope))
        close_causes(connection, [case.cause for case in cases if case.cause], note)
        for case in cases:
            release_parked(connection, case, CallbackOutcome("failed", note))
        done.append(
            f"Retired in {scope.environment}. Tasks dropped: {dropped}. Cases closed: {len(cases)}. "
            f"Orders left undecided: {remains.undecided_orders}."
        )
        record_action(connection, scope, by, "retire", done[-1])
    return " ".join(done) or "It has no open work or case, so nothing was changed."


def _remains(connection: Connection, scope: Scope) -> Remains:
    orders = execute(
        connection,
        f"""
        SELECT count(*) - count(confirmation) AS undecided, count(confirmation) AS unconfirmed FROM tallyhook.orders
        WHERE (status IN ('PENDING', 'DEAD') OR confirmation IS NOT NULL) AND {IN_SCOPE}
        """,
        scope,
    ).one()
    balances = execute(
        connection,
        f"""
        SELECT currency, sum(available) AS available, sum(held) AS held FROM tallyhook.balances
        WHERE {IN_SCOPE} GROUP BY currency ORDER BY currency
        """,
        scope,
    )
    return Remains(
        environment=scope.environment,
        tasks=sum(lane.due + lane.later for lane in backlog_by_lane(connection, scope)),
        open_cases=count_open_cases(connection, scope),
        undecided_orders=orders.undecided,
        unconfirmed_orders=orders.unconfirmed,
        balances=rows_as(Wallets, balances),
    )
