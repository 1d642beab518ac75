"""`tallyhook sending`: the brake on sends to the platform."""

from datetime import datetime

import typer

from tallyhook.cli.acting import confirm
from tallyhook.cli.context import EnvironmentOption, MerchantOption, command_actor, open_context
from tallyhook.cli.output import Operator, Reason, Yes, say

app = typer.Typer(help="Stop and restart sends to the platform.")


@app.command()
def pause(
    reason: Reason,
    operator: Operator,
    yes: Yes = False,
    merchant: MerchantOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Stop sending orders. They are still saved, and callbacks, queries and messages go on."""
    from tallyhook.operations.actions.sending import PAUSE_PREVIEW, pause_sending

    by = command_actor(operator, reason)
    with open_context(merchant, environment) as context:
        confirm(context, PAUSE_PREVIEW, yes)
        with context.database.transaction() as connection:
            done = pause_sending(connection, context.scope, by)
    say(done)


@app.command()
def resume(
    reason: Reason,
    operator: Operator,
    yes: Yes = False,
    merchant: MerchantOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Send orders again. It shows the count and the sum that are waiting, and asks."""
    from tallyhook.operations.actions.sending import preview_resume, require_same_pause, resume_sending

    by = command_actor(operator, reason)
    with open_context(merchant, environment) as context:
        with context.database.transaction() as connection:
            preview = preview_resume(connection, context.scope)
        if preview is None:
            say(f"{context.where}: Sending is not paused.")
            return
        confirm(context, preview, yes)
        with context.database.transaction() as connection:
            require_same_pause(connection, context.scope, datetime.fromisoformat(preview.revision))
            done = resume_sending(connection, context.scope, by)
    say(done)
