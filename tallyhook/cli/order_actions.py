"""The commands that act on orders: on one by its number, or with `--all` on those that qualify."""

from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from tallyhook.cli.acting import AmountOption, StatusOption, act_in_bulk, confirm
from tallyhook.cli.context import EnvironmentOption, MerchantOption, command_actor, open_context
from tallyhook.cli.output import Operator, Reason, Yes, check_name, say
from tallyhook.cli.times import Since, Until, check_period

if TYPE_CHECKING:
    from tallyhook.operations.bulk.model import Criteria

app = typer.Typer()

OrderNo = Annotated[str | None, typer.Argument(metavar="[ORDER_NO]")]
All = Annotated[bool, typer.Option("--all", help="All that qualify. --user, --since and --until narrow them.")]
User = Annotated[str | None, typer.Option("--user", callback=check_name, help="Only this user's.")]


@app.command()
def query(
    order_no: str,
    reason: Reason,
    operator: Operator,
    merchant: MerchantOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Ask the platform about an order now."""
    from tallyhook.operations.orders import query_order

    with open_context(merchant, environment) as context, context.database.transaction() as connection:
        done = query_order(connection, context.scope, order_no, command_actor(operator, reason))
    say(done)


@app.command()
def cancel(
    reason: Reason,
    operator: Operator,
    order_no: OrderNo = None,
    every: All = False,
    user_id: User = None,
    since: Since = None,
    until: Until = None,
    yes: Yes = False,
    merchant: MerchantOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Fail an order that no send can have placed, and release its hold."""
    from tallyhook.operations.actions.sending import preview_cancel
    from tallyhook.operations.orders import cancel_order

    criteria, by = _criteria(order_no, every, user_id, since, until), command_actor(operator, reason)
    with open_context(merchant, environment) as context:
        if order_no is None:
            act_in_bulk(context, "cancel", criteria, by, yes)
            return
        with context.database.transaction() as connection:
            preview = preview_cancel(connection, context.scope, order_no)
        confirm(context, preview, yes or not preview.changes)
        with context.database.transaction() as connection:
            cancel_order(connection, context.settings, context.scope, order_no, by)
    say(f"{order_no} is cancelled.")


@app.command()
def resend(
    reason: Reason,
    operator: Operator,
    order_no: OrderNo = None,
    every: All = False,
    user_id: User = None,
    since: Since = None,
    until: Until = None,
    yes: Yes = False,
    merchant: MerchantOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Send again, under the same number, an undecided order that its last query did not find."""
    from tallyhook.operations.actions.sending import preview_resend
    from tallyhook.operations.orders import resend_order

    criteria, by = _criteria(order_no, every, user_id, since, until), command_actor(operator, reason)
    with open_context(merchant, environment) as context:
        if order_no is None:
            act_in_bulk(context, "resend", criteria, by, yes)
            return
        with context.database.transaction() as connection:
            preview = preview_resend(connection, context.scope, order_no)
        confirm(context, preview, yes)
        with context.database.transaction() as connection:
            done = resend_order(connection, context.settings, context.scope, order_no, by)
    say(done)


@app.command()
def settle(
    status: StatusOption,
    reason: Reason,
    operator: Operator,
    order_no: OrderNo = None,
    amount: AmountOption = None,
    every: All = False,
    user_id: User = None,
    since: Since = None,
    until: Until = None,
    yes: Yes = False,
    merchant: MerchantOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Set an order's status by decision, or fail all overdue ones that were not found. It shows the money, and asks."""
    from tallyhook.operations.orders import Verdict, read_verdict
    from tallyhook.operations.settling import preview_settle, settle_alone

    criteria, by = _criteria(order_no, every, user_id, since, until), command_actor(operator, reason)
    verdict = read_verdict(status, amount)
    if every and verdict != Verdict("FAILED"):
        raise typer.BadParameter("--all takes only --as FAILED, and no --amount")
    with open_context(merchant, environment) as context:
        if order_no is None:
            act_in_bulk(context, "settle", criteria, by, yes)
            return
        with context.database.transaction() as connection:
            preview = preview_settle(connection, context.settings, context.scope, order_no, verdict)
        confirm(context, preview, yes)
        with context.database.transaction() as connection:
            done = settle_alone(connection, context.settings, context.scope, order_no, verdict, by, preview.revision)
    say(done)


def _criteria(
    order_no: str | None, every: bool, user_id: str | None, since: datetime | None, until: datetime | None
) -> "Criteria":
    from tallyhook.operations.bulk.model import Criteria

    if (order_no is not None) == every:
        raise typer.BadParameter("give either an order number or --all")
    if not every and (user_id or since or until):
        raise typer.BadParameter("--user, --since and --until go with --all")
    check_period(since, until)
    return Criteria(user_id=user_id, since=since, until=until)
