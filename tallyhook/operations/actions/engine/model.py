"""The parts that an action is defined with."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache
from hashlib import sha256
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from typing import ClassVar, NamedTuple

from sqlalchemy import Connection

from tallyhook.operations.actions.engine.previews import Preview
from tallyhook.operations.actions.engine.request import ActionRequest
from tallyhook_shared.cases.actions import Actor
from tallyhook_shared.domain.cases import Case
from tallyhook_shared.domain.orders import Order
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.domain.submission import History
from tallyhook_shared.errors import Refused
from tallyhook_shared.notifications.refusals import Refusal
from tallyhook_shared.notifications.store import StoredCallback
from tallyhook_shared.orders.families import Family
from tallyhook_shared.outbox.selecting import QueuedMessage
from tallyhook_shared.settings.model import Settings

_DEFINED: dict[str, type["Action"]] = {}


class Context(NamedTuple):
    """Who acts, where, and in which transaction. The caller rolls that back on Refused."""

    connection: Connection
    settings: Settings
    scope: Scope
    by: Actor


class Item(NamedTuple):
    """One order, case, notification or message as it is now, with whatever of the others it is about."""

    id: int
    name: str
    revision: str  # changes when the item does
    why_not: str | None = None  # set if this kind of action can do nothing with it
    family: Family | None = None
    history: History = History()
    order_cases: Sequence[Case] = ()  # those of its order whose cause lasts
    case: Case | None = None
    callback: StoredCallback | None = None  # if its body is kept
    refusal: Refusal | None = None
    message: QueuedMessage | None = None
    failed_messages: Sequence[int] = ()  # those that its case stands for

    @property
    def order(self) -> Order:
        assert self.family, f"{self.name} is not about a saved order"
        return self.family.order

    def done(self, detail: str) -> "Done":
        order_no = self.family.order.order_no if self.family else self.case and self.case.order_no
        return Done(detail, self.case.id if self.case else None, order_no or None)


class Done(NamedTuple):
    """What an action did. The runner logs it, and the operator is told its `detail`."""

    detail: str
    case_id: int | None = None
    order_no: str | None = None
    verb: str | None = None  # for the log, if it is not the action's own
    log: bool = True
    changed: int = 1


class Bulk(NamedTuple):
    """How an action is worded and run when it takes many items."""

    verb: str
    noun: str
    done: str  # heads the count of what was done
    effect: str  # shown before asking
    batch: int = 1  # items in one transaction. Several orders would be locked in another order than by the workers
    sum_is: str = ""  # follows the sum, if that is not money which moves


class Action(ABC):
    """An action: which items it takes, why one does not qualify, its preview and its effect.

    The runner makes an instance for each pass over some items. By default, the one item is the whole environment.
    """

    name: ClassVar[str]  # in requests and stored plans
    verb: ClassVar[str]  # in the action log, and in the table of case kinds
    participle: ClassVar[str] = "changed"  # as in "WD-1 cannot be cancelled"
    refusal_code: ClassVar[str] = "DOES_NOT_FIT"
    proposed_as: ClassVar[str] = "action"  # as in "propose this dismissal"
    waits_for_operators: ClassVar[bool] = True  # False if it has no stake, and its own locks will do
    bulk: ClassVar[Bulk | None] = None

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            _DEFINED[cls.name] = cls
            cls.verb = vars(cls).get("verb", cls.name)

    def __init__(self, context: Context, request: ActionRequest) -> None:
        self.context, self.request = context, request
        self.connection, self.settings, self.scope, self.by = context

    def find(self) -> int:
        """Find the id of the item that the request names. Raises Refused."""
        return 0

    def select(self, limit: int | None) -> Sequence[int]:
        """List the ids that match the request's filters, oldest first. It may stop at `limit`."""
        return [self.find()]

    def describe_selection(self) -> list[object]:
        """Put the filters into words. Empty ones are dropped."""
        return []

    def load(self, ids: Sequence[int]) -> list[Item]:
        return [Item(0, self.scope.environment, "any")]

    def lock(self, items: Sequence[Item]) -> bool:
        """Keep the workers off the items. If it returns True they are loaded again, as they are under the lock."""
        return False

    @abstractmethod
    def examine(self, item: Item) -> Preview | str:
        """Say what the action would do to an item, or why the item does not qualify. It writes nothing."""

    @abstractmethod
    def apply(self, items: Sequence[Item]) -> Iterator[Done]:
        """Act on items that have just been examined, and qualify."""


def action_named(name: str) -> type[Action]:
    _import_actions()
    if name not in _DEFINED:
        raise Refused("INVALID_REQUEST", f"there is no action {name}")
    return _DEFINED[name]


def revision_of(family: Family | None, *more: object) -> str:
    """Make a short digest that changes when one of the orders, or any of `more`, does. Proposals store it."""
    orders = family and [(o.id, o.version, o.platform_order_id, o.resent_at) for o in family.members.values()]
    return sha256(repr((orders, more)).encode()).hexdigest()[:16]


@cache
def _import_actions() -> None:
    for module in iter_modules([str(Path(__file__).parents[1])]):
        import_module(f"tallyhook.operations.actions.{module.name}")
