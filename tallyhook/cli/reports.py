"""`tallyhook ledger report` and `ledger export`: the figures of a period, and the entries behind them."""

from datetime import datetime
from typing import Annotated

import typer

from tallyhook.cli.context import EnvironmentOption, JsonOption, MerchantOption, open_context
from tallyhook.cli.output import Csv, Excel, check_format, check_name, print_file, print_json, print_table, say
from tallyhook.operations.reports.periods import Period, find_zone, period_of
from tallyhook_shared.domain.views import plain

app = typer.Typer()

FirstDay = Annotated[
    datetime | None, typer.Option("--from", formats=["%Y-%m-%d"], help="The first day. The 1st of the month.")
]
LastDay = Annotated[
    datetime | None, typer.Option("--to", formats=["%Y-%m-%d"], help="The last day, which counts. Today.")
]
Timezone = Annotated[str, typer.Option(help="Where a day begins, as in Asia/Singapore.")]
UserOption = Annotated[str | None, typer.Option("--user", callback=check_name, help="Only this user.")]


@app.command()
def report(
    first: FirstDay = None,
    last: LastDay = None,
    timezone: Timezone = "UTC",
    by_user: Annotated[bool, typer.Option("--by-user", help="Each user apart.")] = False,
    by_direction: Annotated[bool, typer.Option("--by-direction", help="Gross: each direction apart.")] = False,
    user: UserOption = None,
    merchant: MerchantOption = None,
    env: EnvironmentOption = None,
    as_csv: Csv = False,
    excel: Excel = False,
    as_json: JsonOption = False,
) -> None:
    """Opening balance, movements by kind and closing balance of a period, for each currency."""
    from tallyhook.operations.reports import exports, movements
    from tallyhook_shared.database.snapshots import snapshot

    check_format(as_csv, excel, as_json)
    period = _period(first, last, timezone)
    split = {"by_user": by_user or user is not None, "by_direction": by_direction}
    columns = movements.columns(**split)
    with open_context(merchant, env) as (_, scope, database), snapshot(database) as connection:
        lines = movements.report(connection, scope, period, **split, user_id=user)
        views = ({name: view[name] for name in ("user_id", *columns)} for view in map(plain, lines))
        if as_csv or excel:
            print_file(exports.report_csv(lines, columns, period.heading(scope), excel=excel))
        elif as_json:
            print_json({**period.heading(scope), "items": list(views)})
        else:
            say(f"{' '.join(scope)}, {period.first_day} to {period.last_day} ({timezone})")
            print_table(views, columns)


@app.command()
def export(
    first: FirstDay = None,
    last: LastDay = None,
    timezone: Timezone = "UTC",
    merchant: MerchantOption = None,
    env: EnvironmentOption = None,
    excel: Excel = False,
) -> None:
    """Print every entry of a period as CSV, with its order, direction, reference and actor."""
    from tallyhook.operations.reports import exports
    from tallyhook_shared.database.snapshots import snapshot

    period = _period(first, last, timezone)
    with open_context(merchant, env) as (_, scope, database), snapshot(database) as connection:
        print_file(exports.entries_csv(connection, scope, period, excel=excel))


def _period(first: datetime | None, last: datetime | None, timezone: str) -> Period:
    return period_of(first.date() if first else None, last.date() if last else None, find_zone(timezone))
