"""What the frame says above every page."""

from sqlalchemy import Connection

from tallyhook.console.receipts import find_receipt
from tallyhook.console.requests import ConsoleRequest
from tallyhook.operations.actions.engine.proposals import count_waiting
from tallyhook_shared.orders.sending import read_pauses


def read_notices(connection: Connection, request: ConsoleRequest) -> dict[str, object]:
    """Read the notices. The address only names a form: what is said of it comes from its receipt."""
    form_id = request.fields.get("done") or request.fields.get("lapsed", "")
    pauses = read_pauses(connection)
    return {
        "receipt": find_receipt(connection, request.scope, form_id) if form_id.isalnum() else None,
        "waiting_proposals": count_waiting(connection, request.scope),
        "pauses": {place: pauses[place.scope] for place in request.access.places if place.scope in pauses},
    }
