"""`tallyhook ledger`: read the wallets, and prove them."""

from typing import Annotated

import typer

from tallyhook.cli import reports
from tallyhook.cli.context import (
    EnvironmentOption,
    JsonOption,
    MerchantOption,
    load_settings,
    open_context,
    open_database,
    pick_merchant,
)
from tallyhook.cli.output import Cursor, Limit, check_name, print_json, print_page, print_table, progress, say
from tallyhook_shared.domain.scope import Environment
from tallyhook_shared.domain.views import plain

app = typer.Typer(help="Balances and entries: read them, verify them, report on them.")
app.add_typer(reports.app)

_MOST_LISTED = 1000
_ENTRY_COLUMNS = ("currency", "kind", "available", "held", "available_after", "held_after", "order_no", "reference")


@app.command("list")
def list_(
    user: reports.UserOption = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    merchant: MerchantOption = None,
    env: EnvironmentOption = None,
    as_json: JsonOption = False,
) -> None:
    """List entries, newest first."""
    from tallyhook_shared.database.pages import PageRequest
    from tallyhook_shared.ledger.statements import list_entries

    with open_context(merchant, env) as (_, scope, database), database.transaction() as connection:
        page = list_entries(connection, scope, PageRequest(limit, cursor), user_id=user)
    entries, columns = plain(page.items), ("id", "created_at", "user_id", *_ENTRY_COLUMNS)
    print_page(entries, page.next_cursor, columns, title=f"Entries in {scope.environment}", as_json=as_json)


@app.command()
def show(
    user: Annotated[str, typer.Argument(callback=check_name)],
    limit: Limit = 50,
    cursor: Cursor = None,
    merchant: MerchantOption = None,
    env: EnvironmentOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show a user's balances and statement."""
    from tallyhook_shared.database.pages import PageRequest
    from tallyhook_shared.database.snapshots import snapshot
    from tallyhook_shared.ledger.statements import balances, list_entries

    with open_context(merchant, env) as (_, scope, database), snapshot(database) as connection:
        wallets = plain(balances(connection, scope, user))
        page = list_entries(connection, scope, PageRequest(limit, cursor), user_id=user)
    entries = plain(page.items)
    if as_json:
        print_json({"user_id": user, "balances": wallets, "entries": entries, "next_cursor": page.next_cursor})
    elif not wallets:
        say(f"Nothing was ever booked for {user} in {scope.environment}.")
    else:
        print_table(wallets, ("currency", "available", "held"), f"{user} in {scope.environment}")
        columns = ("id", "created_at", *_ENTRY_COLUMNS, "reason")
        print_page(entries, page.next_cursor, columns, title="Statement", as_json=False)


@app.command()
def verify(
    merchant: Annotated[str | None, typer.Option(metavar="LABEL", help="All by default.")] = None,
    env: Annotated[Environment | None, typer.Option(help="Both by default.")] = None,
    as_json: JsonOption = False,
) -> None:
    """Check every balance, entry and order against each other. Exits 1 on any difference."""
    from tallyhook_shared.database.snapshots import snapshot
    from tallyhook_shared.maintenance.verification import CHECKS, LedgerFilter, count_rows

    settings = load_settings()
    selection = LedgerFilter(None if merchant is None else pick_merchant(settings, merchant)[1].agent_code, env)
    found, listed = 0, []
    with open_database(settings) as database, snapshot(database) as connection, progress() as bar:
        checked = count_rows(connection, selection)
        for check in bar.track(CHECKS, description="Verifying"):
            for discrepancy in check(connection, selection):
                found += 1
                if found <= _MOST_LISTED:
                    listed.append(discrepancy._asdict())
    extent = ", ".join(f"{count:,} {table}" for table, count in checked.items())
    if as_json:
        print_json({"ok": not found, "checked": checked, "difference_count": found, "differences": listed})
    elif found:
        print_table(listed, ("kind", "agent_code", "environment", "user_id", "currency", "detail"))
        say(f"The ledger does not verify. Differences: {found:,} ({len(listed):,} listed) in {extent}.")
    else:
        say(f"The ledger verifies: {extent}.")
    raise typer.Exit(1 if found else 0)
