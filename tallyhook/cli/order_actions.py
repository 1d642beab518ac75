"""The commands that act on orders: on one by its number, or with `--all` on those that qualify."""

from datetime import datetime
from typing import Annotated

import typer

from tallyhook.cli.acting import AmountOption, StatusOption, action_command
from tallyhook.cli.output import check_name
from tallyhook.cli.times import Since, Until, check_period
from tallyhook.operations.actions.engine.request import ActionRequest, Verdict, read_verdict

app = typer.Typer()

OrderNo = Annotated[str | None, typer.Argument(metavar="[ORDER_NO]")]
All = Annotated[bool, typer.Option("--all", help="All that qualify. --user, --since and --until narrow them.")]
User = Annotated[str | None, typer.Option("--user", callback=check_name, help="Only this user's.")]


@action_command(app, asks=False)
def query(order_no: str) -> ActionRequest:
    """Ask the platform about an order now."""
    return ActionRequest("query", order_no=order_no)


@action_command(app)
def cancel(
    order_no: OrderNo = None, every: All = False, user_id: User = None, since: Since = None, until: Until = None
) -> ActionRequest:
    """Fail an order that no send can have placed, and release its hold."""
    return _request("cancel", order_no, every, user_id, since, until)


@action_command(app)
def resend(
    order_no: OrderNo = None, every: All = False, user_id: User = None, since: Since = None, until: Until = None
) -> ActionRequest:
    """Send again, under the same number, an undecided order that its last query did not find."""
    return _request("resend", order_no, every, user_id, since, until)


@action_command(app)
def settle(
    status: StatusOption,
    order_no: OrderNo = None,
    amount: AmountOption = None,
    every: All = False,
    user_id: User = None,
    since: Since = None,
    until: Until = None,
) -> ActionRequest:
    """Set an order's status by decision, or fail all overdue ones that were not found. It shows the money, and asks."""
    request = _request("settle", order_no, every, user_id, since, until)._replace(verdict=read_verdict(status, amount))
    if every and request.verdict != Verdict("FAILED"):
        raise typer.BadParameter("--all takes only --as FAILED, and no --amount")
    return request


def _request(
    action: str, order_no: str | None, every: bool, user_id: str | None, since: datetime | None, until: datetime | None
) -> ActionRequest:
    if (order_no is not None) == every:
        raise typer.BadParameter("give either an order number or --all")
    if not every and (user_id or since or until):
        raise typer.BadParameter("--user, --since and --until go with --all")
    check_period(since, until)
    return ActionRequest(action, every, order_no=order_no, user_id=user_id, since=since, until=until)
