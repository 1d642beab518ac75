"""The facts about a case that decide which actions fit it, and the condition of each action."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook.operations.actions.engine.previews import Family
from tallyhook.operations.orders import settleable_as
from tallyhook_shared.database.statements import execute, rows_as
from tallyhook_shared.domain.cases import Case
from tallyhook_shared.domain.submission import History, why_not_resendable
from tallyhook_shared.notifications.refusals import Refusal


class Facts(NamedTuple):
    """A case, with what it is about."""

    case: Case
    revision: str
    family: Family | None  # of its order, if that is saved in the case's environment
    refusal: Refusal | None
    why_inadmissible: str | None
    body: bytes | None  # of its notification
    replayable: int  # messages of its destination
    history: History  # of its order


Condition = Callable[[Facts], str | None]  # says why an action does not fit


def read_cases(connection: Connection, ids: Collection[int]) -> list[Case]:
    select = "SELECT * FROM tallyhook.cases WHERE id = ANY (:ids) ORDER BY id"
    return rows_as(Case, execute(connection, select, ids=list(ids)))


def always(facts: Facts) -> None:
    return None


def if_order_is_saved(facts: Facts) -> str | None:
    return None if facts.family else "it is not about a saved order"


def if_resendable(facts: Facts) -> str | None:
    return why_not_resendable(facts.family.order, facts.history) if facts.family else if_order_is_saved(facts)


def if_settleable(facts: Facts) -> str | None:
    if facts.family and not settleable_as(facts.family):
        return "its order can take no other status while its reversal stands"
    return if_order_is_saved(facts)


def if_task_was_the_orders(facts: Facts) -> str | None:
    is_own = facts.family and facts.case.subject == facts.family.order.id
    return if_settleable(facts) if is_own else "the work that failed was not an order's"


def if_admissible(facts: Facts) -> str | None:
    return facts.why_inadmissible if facts.refusal else "its request has been pruned"


def if_body_is_stored(facts: Facts) -> str | None:
    return None if facts.body is not None else "it has no stored notification"


def if_work_is_left(facts: Facts) -> str | None:
    return "none of its messages can be replayed" if facts.case.destination and not facts.replayable else None
