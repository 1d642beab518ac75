"""What the commands that look and act share: where they work, how they show a timeline, and asking first."""

from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from tallyhook.cli.context import load_settings, open_database, pick_scope
from tallyhook.cli.output import print_table, progress, say
from tallyhook_shared.amounts import format_amount
from tallyhook_shared.scope import Environment, Scope
from tallyhook_shared.settings.model import Settings
from tallyhook_shared.text import printable

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from tallyhook.operations.events import Event
    from tallyhook.operations.previews import Preview
    from tallyhook.operations.retrying import Bulk
    from tallyhook_shared.database.transactions import Database

StatusOption = Annotated[str, typer.Option("--as", metavar="STATUS", help="SUCCESS, FAILED or REVERSED.")]
AmountOption = Annotated[str | None, typer.Option(help="What the platform moved, for a transfer-all.")]


class Desk(NamedTuple):
    settings: Settings
    scope: Scope
    database: "Database"

    @property
    def where(self) -> str:
        return f"{self.scope.agent_code}, {self.scope.environment.upper()}"


@contextmanager
def open_desk(merchant: str | None, environment: Environment | None) -> Iterator[Desk]:
    settings = load_settings()
    scope = pick_scope(settings, merchant, environment)
    with open_database(settings) as database:
        yield Desk(settings, scope, database)


def plain(value: Any) -> Any:
    """For JSON: amounts as decimal strings, and times in RFC 3339."""
    if hasattr(value, "_asdict"):
        return plain(value._asdict())
    if isinstance(value, dict):
        return {name: plain(each) for name, each in value.items()}
    if isinstance(value, list | tuple):
        return [plain(each) for each in value]
    if isinstance(value, Decimal):
        return format_amount(value)
    return value.isoformat() if isinstance(value, datetime) else value


def base64(body: bytes | None) -> str | None:
    return None if body is None else b64encode(body).decode()


def event_view(event: "Event") -> dict[str, Any]:
    return dict(plain(event), body=event.text, body_base64=base64(event.body))


def print_events(events: Iterable["Event"], scope: Scope, *, is_cut: bool = False) -> None:
    """A body stays on one line, uncut, so no part of it can pass for an event."""
    for event in events:
        elsewhere = f" (in {event.environment.upper()})" if event.environment != scope.environment else ""
        say("")
        say(f"{event.at:%Y-%m-%d %H:%M:%S} UTC  {event.title}{elsewhere}")
        lines = [f"{name.replace('_', ' ')}: {value}" for name, value in event.fields.items()]
        lines += [f"header {line}" for line in event.headers.split("\n")] if event.headers else []
        lines += [f"body: {event.text}"] if event.body is not None else []
        for line in lines:
            typer.echo("    " + printable(line, len(line)))
    if is_cut:
        say("")
        say("Some of the older repeats are left out.")


def confirm(desk: Desk, preview: "Preview", yes: bool) -> None:
    """Call it outside any transaction: the answer can take as long as it likes."""
    say(f"{desk.where}: {preview.summary}")
    if preview.changes:
        columns = ("order_no", "user_id", "status_before", "status_after", "available", "held", "currency")
        print_table(plain(preview.changes), columns)
    if preview.balance_before and preview.balance_after:
        old, new = preview.balance_before.view(), preview.balance_after.view()
        say(f"Available goes from {old['available']} to {new['available']}, held from {old['held']} to {new['held']}.")
    for warning in preview.warnings:
        say(f"Warning: {warning}")
    if not yes:
        typer.confirm("Go ahead?", abort=True)


def retry_in_batches(
    desk: Desk, what: str, found: "Bulk", yes: bool, step: Callable[["Connection", int], "Bulk"]
) -> None:
    say(f"{desk.where}: {what} to retry: {found.items}")
    if not found.items:
        return
    if not yes:
        typer.confirm("Whatever now matches its order is booked. Go ahead?", abort=True)
    done, up_to = 0, found.up_to
    with progress() as bar:
        task = bar.add_task("Retrying", total=found.items)
        while up_to is not None:
            with desk.database.transaction() as connection:
                items, up_to = step(connection, up_to)
            done += items
            bar.advance(task, items)
    say(f"Queued again: {done}")
