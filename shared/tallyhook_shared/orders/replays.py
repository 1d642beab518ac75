"""Replays of reversals and cancels, which state what a restored database lost. Other replays are saves like any."""

from sqlalchemy import Connection

from tallyhook_shared.cases.actions import Actor, record_action
from tallyhook_shared.cases.store import close_causes
from tallyhook_shared.domain.cases import cause
from tallyhook_shared.domain.orders import Order, OrderName
from tallyhook_shared.domain.rules import follow_original, revise
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.domain.submission import why_named
from tallyhook_shared.errors import Refused
from tallyhook_shared.orders import calls, store
from tallyhook_shared.orders.books import Books
from tallyhook_shared.orders.follow_up import call_now, confirmation_task
from tallyhook_shared.orders.lookups import reversals_of
from tallyhook_shared.orders.new_orders import ReversalRequest
from tallyhook_shared.orders.saving import Save, SavedOrder, save_all
from tallyhook_shared.queue import tasks
from tallyhook_shared.recovery import gate
from tallyhook_shared.settings.model import Settings

_SUPERSEDED = "a later reversal of its original was replayed"


def replay_reversal(connection: Connection, settings: Settings, scope: Scope, request: ReversalRequest) -> SavedOrder:
    """Save an original's last reversal that did not fail. Raises Refused, and then the transaction must roll back."""
    gate.admit(connection, settings, replay=True)
    name = OrderName(scope.agent_code, request.order_no)
    if store.find(connection, name) is None:
        _fail_earlier_reversals(connection, settings, store.require(connection, scope, request.original_order_no))
    (saved,) = save_all(connection, settings, [Save(scope, request, is_replay=True)])
    if isinstance(saved, Refused):
        raise saved
    assert isinstance(saved, SavedOrder)
    if not (saved.is_new and saved.original and saved.original.status == "REVERSED"):
        return saved
    books = Books(connection, settings, [name])
    books.change(*follow_original(books[name], saved.original))
    books.write()
    close_causes(connection, [cause("unrequested_reversal", saved.original.id)], "its reversal was replayed")
    return saved._replace(order=books[name])


def replay_failure(connection: Connection, settings: Settings, scope: Scope, order_no: str, by: Actor) -> Order:
    """Take the backend's word that an order had failed. It fails here once a new query does not find it."""
    gate.admit(connection, settings, replay=True)
    order = store.require(connection, scope, order_no)
    if not order.is_final:
        call_now(connection, [order])
    books = Books(connection, settings, [order.name])
    order = books[order.name]
    if order.status == "FAILED":
        return order
    history = calls.histories(connection, [order.id])[order.id]
    if why_not := f"it is already {order.status}" if order.is_final else why_named(order, history):
        raise Refused("NOT_CANCELLABLE", f"{order_no} cannot be cancelled: {why_not}")
    if not history.counts(order.abandoned_at):
        books.change(order._replace(abandoned_at=books.now, reason=order.reason or by.reason))
        books.write()
        gate.note_loss(connection, [scope.environment])
        detail = f"{order_no} had failed, and fails again if the platform does not have it."
        record_action(connection, scope, by, "cancel", detail, order_no=order_no)
    return books[order.name]


def _fail_earlier_reversals(connection: Connection, settings: Settings, original: Order) -> None:
    """Fail the reversal that the backup has as open, since the later one could only be saved after it had failed.

    It may have been taken for a success meanwhile, when a query found the original reversed.
    """
    books = Books(connection, settings, [each.name for each in reversals_of(connection, original)])
    for earlier in books.reversals(original.id):
        if not earlier.is_final:
            books.presume_failed(earlier.name, _SUPERSEDED)
        elif earlier.status != "SUCCESS":
            continue
        elif earlier.closed_by_original:
            failed = revise(earlier, status="FAILED", fail_reason=_SUPERSEDED, closed_by_original=False)
            books.change(books.unconfirmed(failed))
        else:
            raise Refused("NOT_REVERSIBLE", f"{original.order_no} was reversed by {earlier.order_no}")
    books.write()
    tasks.add(connection, [confirmation_task(each) for each in books.reversals(original.id) if each.confirmation])
