"""`tallyhook cases`: reading cases, and acting on them."""

from typing import TYPE_CHECKING, Annotated, Literal

import typer

from tallyhook.cli.acting import AmountOption, StatusOption, act_in_bulk, confirm
from tallyhook.cli.context import (
    CommandContext,
    EnvironmentOption,
    JsonOption,
    MerchantOption,
    command_actor,
    open_context,
)
from tallyhook.cli.output import (
    Cursor,
    Limit,
    Operator,
    Reason,
    Yes,
    print_fields,
    print_json,
    print_page,
    print_table,
    say,
)
from tallyhook.cli.timelines import event_view, print_events
from tallyhook_shared.domain.cases import CaseKind
from tallyhook_shared.domain.views import plain

if TYPE_CHECKING:
    from tallyhook.operations.bulk.registry import BulkName
    from tallyhook.operations.cases import Action
    from tallyhook.operations.orders import Verdict

app = typer.Typer(help="What a person must look at.")

CaseId = Annotated[int, typer.Argument(metavar="ID")]
OptionalId = Annotated[int | None, typer.Argument(metavar="[ID]")]
AllOfKind = Annotated[CaseKind | None, typer.Option(metavar="KIND", help="All open cases of this kind.")]
Revision = Annotated[
    str | None, typer.Option(help="From `cases show`. If the case has changed since, nothing is done.")
]


@app.command("list")
def list_(
    state: Annotated[Literal["open", "closed", "all"], typer.Option()] = "open",
    kind: Annotated[CaseKind | None, typer.Option(metavar="KIND", help="Only this kind, such as dead_order.")] = None,
    limit: Limit = 50,
    cursor: Cursor = None,
    merchant: MerchantOption = None,
    environment: EnvironmentOption = None,
    as_json: JsonOption = False,
) -> None:
    """List cases, newest first."""
    from tallyhook_shared.cases.store import list_cases
    from tallyhook_shared.database.pages import PageRequest

    with open_context(merchant, environment) as context, context.database.transaction() as connection:
        page = list_cases(connection, context.scope, PageRequest(limit, cursor), state, kind)
    columns = ("id", "kind", "order_no", "opened_at", "detail" if state == "open" else "resolution")
    items = plain(page.items)
    print_page(items, page.next_cursor, columns, title=f"Cases of {context.where}", as_json=as_json)


@app.command()
def show(
    id: CaseId, merchant: MerchantOption = None, environment: EnvironmentOption = None, as_json: JsonOption = False
) -> None:
    """Show a case: what differs, the evidence, and the actions that fit."""
    from tallyhook.operations.cases import read_case
    from tallyhook.operations.lookups.differences import hidden_differences

    with open_context(merchant, environment) as context, context.database.transaction() as connection:
        file = read_case(connection, context.settings, context.scope, id)
    view = plain(file.case) | context.scope._asdict()
    view |= {"order_status": file.order and file.order.status, "note": file.note, "revision": file.revision}
    guidance = file.guidance
    view |= {"money_at_risk": guidance.money, "what_to_do": guidance.advice, "closes": guidance.closes}
    if as_json:
        evidence = [event_view(event) for event in file.evidence]
        print_json(view | {"actions": file.actions, "settle_as": file.settle_as, "evidence": evidence})
        return
    view |= {"differences": None, "actions": ", ".join(file.actions), "settle_as": ", ".join(file.settle_as)}
    print_fields({name: value for name, value in view.items() if value})
    if file.case.differences:
        ours, theirs = ("first_body", "refused_body") if file.case.kind == "conflict" else ("saved", "reported")
        rows = ({**each, ours: each["saved"], theirs: each["reported"]} for each in file.case.differences)
        print_table(rows, ("field", ours, theirs))
        for hint in hidden_differences(file.case):
            say(hint)
    print_events(file.evidence, context.scope)


@app.command()
def query(
    id: CaseId,
    reason: Reason,
    operator: Operator,
    revision: Revision = None,
    merchant: MerchantOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Ask the platform about the case's order now."""
    with open_context(merchant, environment) as context:
        _act(context, id, "query", operator, reason, revision, yes=True)


@app.command()
def retry(
    reason: Reason,
    operator: Operator,
    id: OptionalId = None,
    kind: Annotated[
        Literal["task_failed", "unknown_event", "invalid_payload"] | None,
        typer.Option(help="Retry all open cases of this kind."),
    ] = None,
    revision: Revision = None,
    yes: Yes = False,
    merchant: MerchantOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Queue again what a case is about, or what all cases of a kind are about."""
    _require_id_or_kind(id, kind, revision)
    with open_context(merchant, environment) as context:
        if id is None:
            _act_on_kind(context, "retry_cases", kind, operator, reason, yes=yes)
        else:
            _act(context, id, "retry", operator, reason, revision, yes=yes)


@app.command()
def admit(
    reason: Reason,
    operator: Operator,
    id: OptionalId = None,
    kind: AllOfKind = None,
    revision: Revision = None,
    yes: Yes = False,
    merchant: MerchantOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Accept a callback that was refused for its timestamp or its environment, or all of them."""
    _require_id_or_kind(id, kind, revision)
    with open_context(merchant, environment) as context:
        if id is None:
            _act_on_kind(context, "admit", kind, operator, reason, yes=yes)
        else:
            _act(context, id, "admit", operator, reason, revision, yes=yes)


@app.command()
def resend(
    id: CaseId,
    reason: Reason,
    operator: Operator,
    revision: Revision = None,
    yes: Yes = False,
    merchant: MerchantOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Send the case's overdue order again, under the same number."""
    with open_context(merchant, environment) as context:
        _act(context, id, "resend", operator, reason, revision, yes=yes)


@app.command()
def settle(
    id: CaseId,
    status: StatusOption,
    reason: Reason,
    operator: Operator,
    amount: AmountOption = None,
    revision: Revision = None,
    yes: Yes = False,
    merchant: MerchantOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Set the status of the case's order by decision, and close the case."""
    from tallyhook.operations.orders import read_verdict

    with open_context(merchant, environment) as context:
        _act(context, id, "settle", operator, reason, revision, yes=yes, verdict=read_verdict(status, amount))


@app.command()
def dismiss(
    reason: Reason,
    operator: Operator,
    id: OptionalId = None,
    kind: AllOfKind = None,
    revision: Revision = None,
    yes: Yes = False,
    merchant: MerchantOption = None,
    environment: EnvironmentOption = None,
) -> None:
    """Close a case, or all of a kind, without moving money. Each stays shut while its cause lasts."""
    _require_id_or_kind(id, kind, revision)
    with open_context(merchant, environment) as context:
        if id is None:
            _act_on_kind(context, "dismiss", kind, operator, reason, yes=yes)
        else:
            _act(context, id, "dismiss", operator, reason, revision, yes=True)


def _require_id_or_kind(id: int | None, kind: CaseKind | None, revision: str | None) -> None:
    if (id is None) == (kind is None) or (kind and revision):
        raise typer.BadParameter("give either a case's id, with its --revision if you like, or --kind")


def _act_on_kind(
    context: CommandContext, name: "BulkName", kind: CaseKind | None, operator: str, reason: str, *, yes: bool
) -> None:
    from tallyhook.operations.bulk.model import Criteria

    act_in_bulk(context, name, Criteria(kind=kind), command_actor(operator, reason), yes)


def _act(
    context: CommandContext,
    id: int,
    action: "Action",
    operator: str,
    reason: str,
    revision: str | None,
    *,
    yes: bool,
    verdict: "Verdict | None" = None,
) -> None:
    from tallyhook.operations.actions.engine.previews import require_revision
    from tallyhook.operations.cases import act, preview_action

    with context.database.transaction() as connection:
        preview = preview_action(connection, context.settings, context.scope, id, action, verdict)
    if revision is not None:
        require_revision(revision, preview.revision)
    confirm(context, preview, yes)
    by = command_actor(operator, reason)
    with context.database.transaction() as connection:
        done = act(connection, context.settings, context.scope, id, action, by, preview.revision, verdict)
    say(done)
