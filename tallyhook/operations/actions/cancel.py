"""Failing an order that no send can have placed. A repeat changes nothing."""

from collections.abc import Iterator, Sequence

from tallyhook.operations.actions.engine.items import OrderAction
from tallyhook.operations.actions.engine.model import Bulk, Done, Item
from tallyhook.operations.actions.engine.previews import Money, Preview, changes_of
from tallyhook_shared.domain.confirmation import LATE_RUN
from tallyhook_shared.domain.orders import Report
from tallyhook_shared.domain.rules import decide
from tallyhook_shared.domain.submission import CANCELLED, is_cancelled, why_not_cancellable
from tallyhook_shared.orders.follow_up import confirmation_task
from tallyhook_shared.queue import tasks


class Cancel(OrderAction):
    name, participle, refusal_code = "cancel", "cancelled", "NOT_CANCELLABLE"
    waits_for_operators = False
    bulk = Bulk("cancel", "orders", "Cancelled", "Each order fails, is never sent, and has any hold released.")

    def examine(self, item: Item) -> Preview | str:
        assert item.family
        order = item.order
        if is_cancelled(order, item.history):
            return Preview(f"{order.order_no} is cancelled already. No money moves.", things=0)
        if why_not := why_not_cancellable(order, item.history):
            return why_not
        changes = changes_of(item.family, decide(order, Report("FAILED"), item.family.partner).changed)
        return Preview(
            f"{order.order_no} fails, and is never sent.", changes, money=Money(order.currency, order.amount)
        )

    def apply(self, items: Sequence[Item]) -> Iterator[Done]:
        for item in items:
            self.books.presume_failed(item.order.name, CANCELLED)
            yield item.done(f"{item.name} is cancelled before any send.")
        self.books.write()
        tasks.add(self.connection, [confirmation_task(item.order, LATE_RUN.total_seconds()) for item in items])
