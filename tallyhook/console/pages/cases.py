"""Cases, and one with its evidence."""

from typing import get_args

from starlette.responses import Response

from tallyhook.console.requests import ConsoleRequest
from tallyhook.operations.actions.case_file import read_case
from tallyhook_shared.cases.store import CaseState, list_cases
from tallyhook_shared.domain.cases import CaseKind


def listing(request: ConsoleRequest) -> Response:
    state: CaseState = request.choice("state", CaseState) or "open"
    with request.database.transaction() as connection:
        page = list_cases(connection, request.scope, request.page_request, state, request.choice("kind", CaseKind))
    return request.show("cases", page=page, states=get_args(CaseState), kinds=get_args(CaseKind))


def one(request: ConsoleRequest) -> Response:
    with request.database.transaction() as connection:
        file = read_case(connection, request.settings, request.scope, request.number("id"))
    return request.show("case", file=file)
