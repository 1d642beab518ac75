"""The parts that a bulk action is declared with."""

from collections.abc import Callable, Sequence
from datetime import datetime
from decimal import Decimal
from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook.operations.retrying import Unapplied
from tallyhook_shared.cases.actions import Actor
from tallyhook_shared.domain.cases import CaseKind
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.outbox.lookups import MessageFilter
from tallyhook_shared.settings.model import Settings


class Criteria(NamedTuple):
    """The filters on items: `kind` for cases, `state` for notifications, `messages`, and the rest for orders."""

    kind: CaseKind | None = None
    state: Unapplied | None = None
    user_id: str | None = None
    since: datetime | None = None
    until: datetime | None = None
    messages: MessageFilter | None = None
    limit: int | None = None  # a selection that could match all history may stop at this many


class Item(NamedTuple):
    """One order, case, notification or message, as it is now."""

    id: int
    name: str
    revision: str  # changes when the item does
    currency: str | None = None  # None if it is not about money
    amount: Decimal | None = None  # None too for a transfer-all that has not run
    why_not: str | None = None  # set if it does not qualify


class BulkAction(NamedTuple):
    """One action that can be done to many items."""

    verb: str
    noun: str
    done: str  # heads the count of what was done
    effect: str  # shown before asking
    select: Callable[[Connection, Settings, Scope, Criteria], Sequence[int]]
    examine: Callable[[Connection, Settings, Scope, Sequence[int]], list[Item]]
    apply: Callable[[Connection, Settings, Scope, Sequence[Item], Actor], None]  # may raise Refused
    # Items in one transaction. Several orders in one would take their locks in another order than the workers do.
    batch: int = 1
    is_settlement: bool = False  # a large one needs a second operator
