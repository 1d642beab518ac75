"""`tallyhook notifications`: reading the callbacks that were received, and retrying them."""

from typing import Annotated, Literal

import typer

from tallyhook.cli.acting import act_in_bulk, confirm
from tallyhook.cli.context import EnvironmentOption, JsonOption, MerchantOption, command_actor, open_context
from tallyhook.cli.output import (
    Cursor,
    Limit,
    Operator,
    Reason,
    Yes,
    check_name,
    print_fields,
    print_json,
    print_page,
    say,
)
from tallyhook.cli.timelines import base64, event_view, print_events
from tallyhook_shared.domain.views import plain

app = typer.Typer(help="The callbacks that were received.")


@app.command("list")
def list_(
    state: Annotated[Literal["pending", "processed", "parked", "failed"] | None, typer.Option()] = None,
    order_no: Annotated[str | None, typer.Option("--order", callback=check_name, help="Only about this order.")] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    merchant: MerchantOption = None,
    environment: EnvironmentOption = None,
    as_json: JsonOption = False,
) -> None:
    """List notifications, newest first."""
    from tallyhook_shared.database.pages import PageRequest
    from tallyhook_shared.notifications.store import list_notifications

    with open_context(merchant, environment) as context, context.database.transaction() as connection:
        page = list_notifications(connection, context.scope, PageRequest(limit, cursor), state, order_no)
    items, columns = plain(page.items), ("key", "event", "order_no", "state", "note", "received_at")
    print_page(items, page.next_cursor, columns, title=f"Notifications of {context.where}", as_json=as_json)


@app.command()
def show(
    key: str, merchant: MerchantOption = None, environment: EnvironmentOption = None, as_json: JsonOption = False
) -> None:
    """Show a notification with its exact body, its deliveries and what became of it."""
    from tallyhook.operations.lookups.timeline import notification_story

    with open_context(merchant, environment) as context, context.database.transaction() as connection:
        story = notification_story(connection, context.scope, key)
    view = context.scope._asdict() | plain(story.notification)
    if as_json:
        events = [event_view(event) for event in story.events]
        print_json(view | {"body_base64": base64(story.body), "events": events, "is_cut": story.is_cut})
        return
    print_fields(view)
    print_events(story.events, context.scope, is_cut=story.is_cut)


@app.command()
def retry(
    reason: Reason,
    operator: Operator,
    key: Annotated[str | None, typer.Argument()] = None,
    state: Annotated[Literal["parked", "failed"] | None, typer.Option(help="Retry all in this state.")] = None,
    yes: Yes = False,
    merchant: MerchantOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Have a parked or failed notification looked at again, or all of them."""
    from tallyhook.operations import retrying
    from tallyhook.operations.bulk.model import Criteria

    if (key is None) == (state is None):
        raise typer.BadParameter("give either a key or --state")
    by = command_actor(operator, reason)
    with open_context(merchant, environment) as context:
        if state:
            act_in_bulk(context, "retry_notifications", Criteria(state=state), by, yes)
        elif key is not None:
            with context.database.transaction() as connection:
                preview = retrying.preview_notification_retry(connection, context.scope, key)
            confirm(context, preview, yes)
            with context.database.transaction() as connection:
                done = retrying.retry_notification(connection, context.scope, key, by)
            say(done)
