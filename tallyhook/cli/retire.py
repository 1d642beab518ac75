"""`tallyhook retire`: ending the open work of a merchant that has left."""

from typing import Annotated

import typer

from tallyhook.cli.context import command_actor, load_settings, open_database
from tallyhook.cli.output import Operator, Reason, Yes, check_name, counted, print_fields, say
from tallyhook_shared.domain.views import plain

app = typer.Typer()


@app.command()
def retire(
    agent_code: Annotated[str, typer.Argument(callback=check_name, help="Of a merchant that has left the settings.")],
    reason: Reason,
    operator: Operator,
    yes: Yes = False,
) -> None:
    """Drop the waiting work and close the cases of a merchant that has left. No money moves."""
    from tallyhook.operations.actions import retire as retiring

    by, settings = command_actor(operator, reason), load_settings()
    with open_database(settings) as database:
        with database.transaction(long=True) as connection:
            found = retiring.read_remains(connection, settings, agent_code)
        for remains in found:
            balances = ("{available} {currency} available, {held} held".format(**plain(b)) for b in remains.balances)
            shown = {"open_cases": counted(remains.open_cases), "balances": "; ".join(balances) or "none"}
            print_fields(remains._asdict() | shown)
            say("")
        if any(remains.is_open for remains in found):
            say("The tasks are dropped and the cases close. Orders, balances and history stay, and nothing is queried.")
            if not yes:
                typer.confirm("Go ahead?", abort=True)
        with database.transaction(long=True) as connection:
            done = retiring.retire(connection, settings, agent_code, by)
    say(done)
