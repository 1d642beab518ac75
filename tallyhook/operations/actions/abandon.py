"""Giving up an order that the merchant sends itself, on its word that every call was plainly refused."""

from collections.abc import Iterator, Sequence

from tallyhook.operations.actions.engine.items import OrderAction
from tallyhook.operations.actions.engine.model import Done, Item
from tallyhook.operations.actions.engine.previews import Preview
from tallyhook_shared.orders.follow_up import confirmation_task
from tallyhook_shared.queue import tasks


class Abandon(OrderAction):
    name, participle, refusal_code = "abandon", "abandoned", "NOT_ABANDONABLE"
    waits_for_operators = False

    def examine(self, item: Item) -> Preview | str:
        order = item.order
        if order.submit:
            return "Tallyhook submits this order, so only the platform's answer can end it"
        if order.status == "DEAD":
            return "the platform reported this order as DEAD, so a call did reach it"
        if order.is_final or order.abandoned_at:
            return Preview(f"{order.order_no} is final or abandoned already.", things=0)
        return Preview(f"{order.order_no} fails once it is certain that it has not run.")

    def apply(self, items: Sequence[Item]) -> Iterator[Done]:
        for item in items:
            if item.order.is_reversal:  # it cannot be queried, so the word is all there is
                self.books.presume_failed(item.order.name, f"abandoned: {self.by.reason}")
            else:
                self.books.change(item.order._replace(abandoned_at=self.now, reason=self.by.reason))
            yield item.done(f"{item.name} is abandoned.")
        self.books.write()
        tasks.add(self.connection, [confirmation_task(item.order) for item in items if item.order.is_reversal])
