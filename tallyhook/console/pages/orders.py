"""Orders and their timelines."""

from typing import get_args

from starlette.responses import Response

from tallyhook.console.requests import ConsoleRequest
from tallyhook.operations.actions.engine.request import ActionRequest
from tallyhook.operations.actions.engine.runner import why_not
from tallyhook.operations.actions.settle import settleable_as
from tallyhook.operations.lookups.timeline import order_timeline
from tallyhook_shared.domain.orders import Status
from tallyhook_shared.domain.rules import position
from tallyhook_shared.orders import store
from tallyhook_shared.orders.families import families_of


def listing(request: ConsoleRequest) -> Response:
    with request.database.transaction() as connection:
        filters = request.choice("status", Status), request.name(connection, "user")
        page = store.list_orders(
            connection, request.scope, request.page_request, *filters, unconfirmed="unconfirmed" in request.fields
        )
    return request.show("orders", page=page, statuses=get_args(Status))


def one(request: ConsoleRequest) -> Response:
    with request.database.transaction() as connection:
        timeline = order_timeline(connection, request.scope, request.text("no"))
        order = timeline.order
        settle_as = order and settleable_as(families_of(connection, [order])[0])
        offers = [
            action
            for action in (("resend", "cancel") if order and not order.is_final else ())
            if not why_not(request.context(connection), ActionRequest(action, order_no=timeline.order_no))
        ]
    values = {"position": order and position(order), "settle_as": settle_as, "offers": offers}
    return request.show("order", timeline=timeline, **values)
