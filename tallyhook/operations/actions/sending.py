"""What an operator is shown before deciding about sends: pausing, resuming, cancelling and resending."""

from datetime import datetime

from sqlalchemy import Connection

from tallyhook.operations.actions.engine.previews import Preview, preview_changes, revision_of
from tallyhook.operations.orders import require_family
from tallyhook.operations.totals import describe_totals, total_of_orders
from tallyhook_shared.cases.actions import Actor, record_action
from tallyhook_shared.domain.orders import Report
from tallyhook_shared.domain.rules import decide
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.domain.submission import is_cancelled, why_not_cancellable, why_not_resendable
from tallyhook_shared.errors import Refused
from tallyhook_shared.orders import calls, sending
from tallyhook_shared.orders.sending import Pause

PAUSE_PREVIEW = Preview(
    "No order is sent until sending is resumed. Orders are still saved, and callbacks, queries and messages go on.",
    warnings=["An order that waits for more than 10 minutes fails, and its hold is released."],
)


def describe_pause(pause: Pause) -> str:
    return f"paused by {pause.paused_by} at {pause.paused_at:%Y-%m-%d %H:%M:%S} UTC: {pause.reason}"


def pause_sending(connection: Connection, scope: Scope, by: Actor) -> str:
    if not sending.pause(connection, scope, by) and (pause := sending.read_pause(connection, scope)):
        done = f"Sending was already {describe_pause(pause)}"
        record_action(connection, scope, by, "pause sending", done)
        return done
    return "Sending is paused. A send that was already under way still ends."


def preview_resume(connection: Connection, scope: Scope) -> Preview | None:
    """Show the count and the sum that resuming would send. Returns None if sending is not paused."""
    if (pause := sending.read_pause(connection, scope)) is None:
        return None
    waiting = sending.waiting_orders(connection, scope)
    amounts = f", for {describe_totals(total_of_orders(waiting))}" if waiting else ""
    return Preview(
        f"Orders that resuming sends: {len(waiting)}{amounts}.",
        warnings=[f"Sending was {describe_pause(pause)}", "Orders that are saved from now on are sent too."],
        revision=pause.paused_at.isoformat(),
    )


def require_same_pause(connection: Connection, scope: Scope, paused_at: datetime) -> None:
    """Raise Refused if the pause that was shown has given way to a later one."""
    if (pause := sending.read_pause(connection, scope)) and pause.paused_at != paused_at:
        raise Refused("STALE", f"sending has been resumed since this was shown, and then {describe_pause(pause)}")


def resume_sending(connection: Connection, scope: Scope, by: Actor) -> str:
    return "Sending is resumed." if sending.resume(connection, scope, by) else "Sending was not paused."


def preview_cancel(connection: Connection, scope: Scope, order_no: str) -> Preview:
    """Show what cancelling an order releases. Raises Refused if it does not qualify."""
    family = require_family(connection, scope, order_no)
    order = family.order
    history = calls.histories(connection, [order.id])[order.id]
    if is_cancelled(order, history):
        return Preview(f"{order_no} is cancelled already. No money moves.", revision=revision_of(family))
    if why_not := why_not_cancellable(order, history):
        raise Refused("NOT_CANCELLABLE", f"{order_no} cannot be cancelled: {why_not}")
    changed = decide(order, Report("FAILED"), family.partner).changed
    preview = preview_changes(connection, family, changed, f"{order_no} fails, and is never sent.")
    return preview._replace(revision=revision_of(family))


def preview_resend(connection: Connection, scope: Scope, order_no: str) -> Preview:
    """Show what resending an order means. Raises Refused if it does not qualify."""
    family = require_family(connection, scope, order_no)
    order = family.order
    history = calls.histories(connection, [order.id])[order.id]
    if why_not := why_not_resendable(order, history):
        raise Refused("NOT_RESENDABLE", f"{order_no} cannot be resent: {why_not}")
    warnings = []
    if history.restored:
        warnings.append("It was undecided in a restored backup, and may have been cancelled since.")
    if sending.read_pause(connection, scope):
        warnings.append("Sending is paused, and the 10 minutes run meanwhile.")
    summary = (
        f"{order_no} ({order.direction}, {describe_totals(total_of_orders([order]))}, for {order.user_id}) is sent "
        "again for up to 10 minutes, with the same number and fields, so it cannot run twice."
    )
    return Preview(summary, warnings=warnings, revision=revision_of(family))
