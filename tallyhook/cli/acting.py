"""The steps that commands which can move money share: showing the change, asking first, and acting in bulk."""

from collections.abc import Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from tallyhook.cli.context import CommandContext
from tallyhook.cli.output import print_table, progress, say
from tallyhook_shared.domain.views import plain

if TYPE_CHECKING:
    from tallyhook.operations.actions.engine.plans import Plan, Skipped
    from tallyhook.operations.actions.engine.previews import Preview
    from tallyhook.operations.bulk.model import Criteria
    from tallyhook.operations.bulk.registry import BulkName
    from tallyhook_shared.cases.actions import Actor

StatusOption = Annotated[str, typer.Option("--as", metavar="STATUS", help="SUCCESS, FAILED or REVERSED.")]
AmountOption = Annotated[str | None, typer.Option(help="What the platform moved, for a transfer-all.")]


def confirm(context: CommandContext, preview: "Preview", yes: bool) -> None:
    """Show a preview and ask. Call it outside any transaction: the answer can take as long as it likes."""
    from tallyhook.operations.approval_limit import needs_approval

    say(f"{context.where}: {preview.summary}")
    if preview.changes:
        columns = ("order_no", "user_id", "status_before", "status_after", "available", "held", "currency")
        print_table(plain(preview.changes), columns)
    if preview.balance_before and preview.balance_after:
        old, new = plain(preview.balance_before), plain(preview.balance_after)
        say(f"Available goes from {old['available']} to {new['available']}, held from {old['held']} to {new['held']}.")
    for warning in preview.warnings:
        say(f"Warning: {warning}")
    if preview.needs_approval:
        raise needs_approval(preview.needs_approval)
    if not yes:
        typer.confirm("Go ahead?", abort=True)


def act_in_bulk(context: CommandContext, name: "BulkName", criteria: "Criteria", by: "Actor", yes: bool) -> None:
    """Show the count and the sum, ask, and act on exactly those items."""
    from tallyhook.operations.actions.engine.plans import make_plan, require_runnable

    settings, scope, database = context
    with progress() as bar, database.transaction(long=True) as connection:
        bar.add_task("Selecting", total=None)
        plan = make_plan(connection, settings, scope, name, criteria)
    say(f"{context.where}: {plan.summary}")
    if plan.left_out:
        say(f"Left out, because they do not qualify: {plan.left_out}")
        _print_reasons(plan.why_left_out)
    if not plan.items:
        return
    require_runnable(settings, scope, plan)
    say(plan.action.effect)
    if not yes:
        typer.confirm("Go ahead?", abort=True)
    plan = carry_out(context, plan, by)
    print_result(plan)
    if plan.waiting:
        raise typer.Exit(130)


def carry_out(context: CommandContext, plan: "Plan", by: "Actor") -> "Plan":
    """Run a plan until it ends or is interrupted, and read how far it got."""
    from tallyhook.operations.actions.engine.plans import read_plan, run_plan

    settings, scope, database = context
    with suppress(KeyboardInterrupt), progress() as bar:
        task = bar.add_task(plan.action.done, total=plan.items)
        for size in run_plan(database, settings, scope, plan, by):
            bar.advance(task, size)
    with database.transaction(long=True) as connection:
        return read_plan(connection, scope, plan.id)


def print_result(plan: "Plan") -> None:
    say(plan.result)
    _print_reasons(plan.why_skipped)


def _print_reasons(groups: Iterable["Skipped"]) -> None:
    for group in groups:
        more = group.items - len(group.examples)
        say(f"  {', '.join(group.examples)}{f' and {more} more' if more else ''}: {group.why_not}")
