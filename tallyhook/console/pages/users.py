"""A user's page: the balances, all else that names the user, and the statement."""

from starlette.responses import Response

from tallyhook.console.requests import ConsoleRequest
from tallyhook.operations.lookups.users import read_user
from tallyhook_shared.ledger.statements import actors_of, balances, list_entries


def one(request: ConsoleRequest) -> Response:
    user_id, scope = request.text("id"), request.scope
    currency, reference = request.typed("currency"), request.optional("reference")
    with request.database.transaction() as connection:
        wallet = balances(connection, scope, user_id)
        page = list_entries(
            connection, scope, request.page_request, user_id=user_id, currency=currency, reference=reference
        )
        actors = actors_of(connection, [entry.id for entry in page.items])
        file = read_user(connection, scope, user_id)
    is_mirror = request.settings.by_agent_code[scope.agent_code].wallet == "external"
    return request.show(
        "user", user_id=user_id, balances=wallet, page=page, actors=actors, file=file, is_mirror=is_mirror
    )
