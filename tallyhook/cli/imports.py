"""`tallyhook orders import`: taking over orders from before Tallyhook."""

from pathlib import Path
from typing import Annotated, TextIO

import typer
from rich.progress import Progress

from tallyhook.cli.context import JsonOption, MerchantOption, command_actor, load_settings, open_database, pick_scope
from tallyhook.cli.output import Operator, print_json, progress, say
from tallyhook.operations.reports.periods import find_zone
from tallyhook_shared.domain.scope import Environment
from tallyhook_shared.errors import Refused

LARGEST_FILE = 256 * 2**20

app = typer.Typer()


@app.command("import")
def import_file(
    file: Annotated[Path, typer.Argument(help="CSV with order_no, user_id, direction, amount and status.")],
    environment: Annotated[Environment, typer.Option("--env", help="Where the file's orders were made.")],
    operator: Operator,
    merchant: MerchantOption = None,
    encoding: Annotated[str, typer.Option(help="Such as cp1252, gb18030 or utf-16.")] = "utf-8",
    created_at: Annotated[
        str | None, typer.Option(metavar="COLUMN", help="The column that says when each order was made.")
    ] = None,
    timezone: Annotated[str | None, typer.Option(help="Of its times that state none, as in Asia/Singapore.")] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check everything, and save nothing.")] = False,
    replay: Annotated[bool, typer.Option("--replay", help="In recovery: repeat an import that was lost.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Take over orders from before Tallyhook, as you have booked them. All or nothing, and safe to run twice."""
    from tallyhook.operations.imports.importing import admit_import, import_orders
    from tallyhook.operations.imports.sheet import Sheet
    from tallyhook_shared.cases.actions import record_action

    if timezone is not None and created_at is None:
        raise Refused("INVALID_ARGUMENTS", "--timezone is for the times in a column, so give --created-at COLUMN too")
    zone = None if timezone is None else find_zone(timezone)
    settings = load_settings()
    scope = pick_scope(settings, merchant, environment)
    with progress() as bar, _open(bar, file, encoding) as text, open_database(settings) as database:
        sheet = Sheet(text, created_at)
        with database.transaction(long=True) as connection:
            admit_import(connection, settings, replay=replay)
            result = import_orders(connection, settings, scope, sheet, operator=operator, dry_run=dry_run, zone=zone)
            if result.imported and not dry_run:
                by = command_actor(operator, "orders from before Tallyhook")
                record_action(connection, scope, by, "import", f"{result.imported} orders from {file.name}")
    if as_json:
        print_json({**result._asdict(), "dry_run": dry_run})
        return
    say(
        f"{'Would import' if dry_run else 'Imported'} {result.imported:,} of {result.rows:,} rows into {environment}; "
        f"{result.already_saved:,} already saved, {result.repeated:,} repeated in the file."
    )
    if created_at and result.already_saved:
        say("Orders that were already saved keep the dates that they have.")


def _open(bar: Progress, file: Path, encoding: str) -> TextIO:
    try:
        if file.stat().st_size > LARGEST_FILE:
            raise Refused("TOO_LARGE", f"{file} is larger than the limit of 256 MiB: split it, and import each part")
        if not file.is_file():
            raise Refused("INVALID_FILE", f"{file} is not a regular file")
        "".encode(encoding)  # fails for an unknown encoding, before the file is opened
        return bar.open(file, "r", encoding=encoding, description="Importing")
    except OSError as error:
        raise Refused("INVALID_FILE", f"cannot read {file}: {error.strerror}") from None
    except (LookupError, UnicodeError):
        raise Refused("UNKNOWN_ENCODING", f"--encoding {encoding} is not a known text encoding") from None
