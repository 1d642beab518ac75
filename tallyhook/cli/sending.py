"""`tallyhook sending`: the brake on sends to the platform."""

import typer

from tallyhook.cli.acting import action_command
from tallyhook.operations.actions.engine.request import ActionRequest

app = typer.Typer(help="Stop and restart sends to the platform.")


@action_command(app)
def pause() -> ActionRequest:
    """Stop sending orders. They are still saved, and callbacks, queries and messages go on."""
    return ActionRequest("pause sending")


@action_command(app)
def resume() -> ActionRequest:
    """Send orders again. It shows the count and the sum that are waiting, and asks."""
    return ActionRequest("resume sending")
