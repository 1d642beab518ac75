"""`tallyhook actions`: the log of who did what."""

from typing import Annotated

import typer

from tallyhook.cli.context import (
    EnvironmentOption,
    JsonOption,
    MerchantOption,
    load_settings,
    open_database,
    pick_scope,
)
from tallyhook.cli.output import Cursor, Limit, check_name, print_page
from tallyhook.cli.times import Since, Until, check_period
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.domain.views import plain

app = typer.Typer(help="Who did what, when and why.")


@app.command("list")
def list_(
    operator: Annotated[str | None, typer.Option(callback=check_name, help="Only this operator or token.")] = None,
    action: Annotated[str | None, typer.Option(callback=check_name, help="Only this action, such as settle.")] = None,
    order_no: Annotated[str | None, typer.Option("--order", callback=check_name, help="Only about this order.")] = None,
    since: Since = None,
    until: Until = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    merchant: MerchantOption = None,
    environment: EnvironmentOption = None,
    agent_code: Annotated[
        str | None, typer.Option(callback=check_name, help="In place of --merchant, for one that has left.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """List what operators and tokens did, newest first."""
    from tallyhook_shared.cases.actions import list_actions
    from tallyhook_shared.database.pages import PageRequest

    check_period(since, until)
    if merchant and agent_code:
        raise typer.BadParameter("give either --merchant or --agent-code")
    settings = load_settings()
    scope = (
        Scope(agent_code, environment or "production") if agent_code else pick_scope(settings, merchant, environment)
    )
    with open_database(settings) as database, database.transaction() as connection:
        page = list_actions(
            connection,
            scope,
            PageRequest(limit, cursor),
            operator=operator,
            action=action,
            order_no=order_no,
            since=since,
            until=until,
        )
    columns = ("created_at", "operator", "source", "action", "order_no", "case_id", "reason", "detail")
    items = plain(page.items)
    print_page(
        items,
        page.next_cursor,
        columns,
        title=f"Actions in {scope.agent_code}, {scope.environment.upper()}",
        as_json=as_json,
    )
