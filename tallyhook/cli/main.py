"""The commands, and how their errors are shown. Each imports what it needs when it runs, to start quickly."""

import sys

import typer

from tallyhook.cli import local, services, simulate
from tallyhook_shared.errors import Refused, Unavailable
from tallyhook_shared.text import printable

app = typer.Typer(
    help="Receives 6MM callbacks so that none is lost and no money moves twice.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,  # they would print local variables, secrets among them
)

app.command(rich_help_panel="Try it")(local.up)
app.add_typer(simulate.app, name="simulate", rich_help_panel="Try it")

for service in (services.migrate, services.ingress, services.api, services.worker, services.scheduler, services.flower):
    app.command(rich_help_panel="Run it")(service)
app.command(rich_help_panel="Run it")(services.alive)

app.command(rich_help_panel="Operate it")(services.run_due)


def main() -> None:
    try:
        app(prog_name="tallyhook")
    except (Refused, Unavailable) as error:
        lines = (printable(line, 2000) for line in str(error).split("\n"))
        sys.exit("tallyhook: " + "\n".join(lines))
