"""A case with its evidence, and doing one of the actions that `case_kinds` says fit it."""

from typing import NamedTuple

from sqlalchemy import Connection

from tallyhook.operations import retrying
from tallyhook.operations.actions import admit as admitting
from tallyhook.operations.actions.engine.case_kinds import KINDS, KindOfCase
from tallyhook.operations.actions.engine.case_kinds import Action as Action
from tallyhook.operations.actions.engine.previews import (
    Preview,
    find_family,
    preview_callback,
    require_revision,
    revision_of,
)
from tallyhook.operations.actions.sending import preview_resend
from tallyhook.operations.case_facts import Facts, read_cases
from tallyhook.operations.lookups import events
from tallyhook.operations.lookups.events import Event
from tallyhook.operations.lookups.timeline import in_order
from tallyhook.operations.messages import count_replayable
from tallyhook.operations.orders import (
    QUERY_PREVIEW,
    FinalStatus,
    Verdict,
    query_order,
    resend_order,
    settleable_as,
)
from tallyhook.operations.settling import preview_settle, settle_alone
from tallyhook_shared.cases.actions import Actor, record_action
from tallyhook_shared.cases.store import close_case, close_causes
from tallyhook_shared.database.statements import execute
from tallyhook_shared.domain.cases import Case
from tallyhook_shared.domain.orders import Order, OrderName
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.domain.submission import History
from tallyhook_shared.errors import Refused
from tallyhook_shared.notifications.parked import release_parked
from tallyhook_shared.notifications.refusals import read_refusals
from tallyhook_shared.notifications.store import CallbackOutcome, read_body
from tallyhook_shared.orders import calls
from tallyhook_shared.settings.model import Settings


class CaseFile(NamedTuple):
    """A case as an operator is shown it."""

    case: Case
    revision: str  # changes when the case, its order or what operators did to it does
    actions: list[Action]
    settle_as: list[FinalStatus]
    order: Order | None
    evidence: list[Event]
    note: str | None  # why an action that might be expected is not offered

    @property
    def guidance(self) -> KindOfCase:
        """The row of the table for its kind, with `money`, `advice` and `closes`."""
        return KINDS[self.case.kind]


def read_case(connection: Connection, settings: Settings, scope: Scope, case_id: int) -> CaseFile:
    facts = _gather(connection, settings, scope, case_id)
    case, family, actions = facts.case, facts.family, _fitting(facts)
    select = """
        SELECT id FROM tallyhook.notifications
        WHERE key = :key AND agent_code = :agent_code AND (environment = :environment OR :kind = 'mismatch')
    """
    ids = execute(connection, select, scope, key=case.notification_key, kind=case.kind).scalars().all()
    evidence = events.deliveries(connection, ids) + events.actions(connection, case_id=case.id)
    if case.subject:
        evidence += events.refusals(connection, id=case.subject) + events.messages(connection, id=case.subject)
    if family:
        evidence += sorted(events.calls(connection, family.order), key=lambda event: event.at)[-3:]
    settle_as = settleable_as(family) if family and "settle" in actions else []
    order = family.order if family else None
    return CaseFile(case, facts.revision, actions, settle_as, order, in_order(evidence), facts.why_inadmissible)


def preview_action(
    connection: Connection,
    settings: Settings,
    scope: Scope,
    case_id: int,
    action: Action,
    verdict: Verdict | None = None,
) -> Preview:
    """Show what an action would do. `verdict` is for `settle`. Raises Refused if the action does not fit."""
    facts = _gather(connection, settings, scope, case_id)
    _require_fit(facts, action, verdict)
    case = facts.case
    if action == "settle" and verdict and case.order_no:
        preview = preview_settle(connection, settings, scope, case.order_no, verdict)
    elif action == "resend" and case.order_no:
        preview = preview_resend(connection, scope, case.order_no)
    elif action == "admit" and facts.refusal:
        named, _ = admitting.examine(connection, settings, facts.refusal)
        preview = preview_callback(connection, named, facts.refusal.body)
        preview = preview._replace(summary=f"It is stored in {named.environment}. {preview.summary}")
    elif action == "dismiss":
        undecided = facts.family and not facts.family.order.is_final
        warnings = ["The order stays undecided, and any hold stays."] if undecided else []
        preview = Preview("The case closes, and stays shut while its cause lasts. No money moves.", warnings=warnings)
    elif action == "query":
        preview = QUERY_PREVIEW
    elif facts.body is not None:
        preview = preview_callback(connection, scope, facts.body)
    elif case.destination:
        preview = Preview(f"Messages to send to {case.destination} again, with the same ids: {facts.replayable}.")
    else:
        preview = Preview("The work is queued again. Whatever the platform answers is booked by the usual rules.")
    return preview._replace(revision=facts.revision)


def act(
    connection: Connection,
    settings: Settings,
    scope: Scope,
    case_id: int,
    action: Action,
    by: Actor,
    revision: str,
    verdict: Verdict | None = None,
) -> str:
    """Do an action, record it, and say what was done.

    Raises Refused: STALE if `revision` is out of date, and NEEDS_APPROVAL for a settle that must be proposed.
    """
    facts = hold_case(connection, settings, scope, case_id, action, revision, verdict)
    case, family = facts.case, facts.family
    if action == "settle" and verdict and family:
        # It checks the order again under its lock, since a worker does not wait for the operators' turn.
        return settle_alone(connection, settings, scope, family.order.order_no, verdict, by, revision_of(family), case)
    if action == "query" and family:
        return query_order(connection, scope, family.order.order_no, by, case.id)
    if action == "resend" and family:
        return resend_order(connection, settings, scope, family.order.order_no, by, case.id)
    if action == "retry":
        retrying.retry(connection, settings, [case], by)
        return "It is queued again. If it fails again, a new case opens."
    if action == "admit":
        return admit_case(connection, settings, case, by)
    return dismiss_case(connection, case, by)


def hold_case(
    connection: Connection,
    settings: Settings,
    scope: Scope,
    case_id: int,
    action: Action,
    revision: str,
    verdict: Verdict | None,
) -> Facts:
    """Take the operators' turn, and check that the case is as it was shown and that the action fits it."""
    retrying.lock_operator_actions(connection, scope)
    facts = _gather(connection, settings, scope, case_id)
    require_revision(revision, facts.revision)
    _require_fit(facts, action, verdict)
    return facts


def admit_case(connection: Connection, settings: Settings, case: Case, by: Actor) -> str:
    (refusal,) = read_refusals(connection, [case.subject or 0])
    _, arrival = admitting.examine(connection, settings, refusal)
    done = admitting.admit(connection, arrival)
    close_causes(connection, [case.cause or ""], f"admitted by {by.operator}")
    record_action(connection, case.scope, by, "admit", done, case_id=case.id, order_no=arrival.order_no)
    return done


def dismiss_case(connection: Connection, case: Case, by: Actor) -> str:
    done = f"Case {case.id} is dismissed."
    close_case(connection, case, f"dismissed by {by.operator}: {by.reason}")
    release_parked(connection, case, CallbackOutcome("failed", "dismissed"))
    record_action(connection, case.scope, by, "dismiss", done, case_id=case.id, order_no=case.order_no)
    return done


def _gather(connection: Connection, settings: Settings, scope: Scope, case_id: int) -> Facts:
    case = next(iter(read_cases(connection, [case_id] if 0 < case_id < 2**63 else [])), None)
    if case is None or case.agent_code != scope.agent_code:
        raise Refused("NOT_FOUND", f"there is no case {case_id} for the merchant {scope.agent_code}")
    if case.scope != scope:
        raise Refused("NOT_FOUND", f"case {case_id} is in the {case.environment} environment")
    last_action = execute(connection, "SELECT max(id) FROM tallyhook.actions WHERE case_id = :id", id=case.id).scalar()
    refusal = next(iter(read_refusals(connection, [case.subject] if case.subject else [])), None)
    body = read_body(connection, case.subject) if case.subject else None
    offered = KINDS[case.kind].actions

    why_inadmissible, order_no = None, case.order_no
    if refusal and "admit" in offered:
        try:
            order_no = admitting.examine(connection, settings, refusal)[1].order_no
        except Refused as refused:
            why_inadmissible = refused.message
    replayable = 0
    if case.destination and "retry" in offered:
        replayable = count_replayable(connection, settings, scope, retrying.messages_of(case))
    family = find_family(connection, OrderName(case.agent_code, order_no)) if order_no else None
    revision = revision_of(family, case, last_action)
    if family and family.order.scope != scope:
        family = None  # it counts in the revision, and is acted on in its own environment only
    history = calls.histories(connection, [family.order.id])[family.order.id] if family else History()
    return Facts(case, revision, family, refusal, why_inadmissible, body, replayable, history)


def _fitting(facts: Facts) -> list[Action]:
    if facts.case.closed_at:
        return []
    return [action for action, why_not in KINDS[facts.case.kind].actions.items() if not why_not(facts)]


def _require_fit(facts: Facts, action: Action, verdict: Verdict | None) -> None:
    case = facts.case
    if case.closed_at:
        raise Refused("CLOSED", f"case {case.id} is closed: {case.resolution}")
    condition = KINDS[case.kind].actions.get(action)
    if why_not := condition(facts) if condition else f"its kind is {case.kind}":
        fitting = ", ".join(_fitting(facts))
        raise Refused("DOES_NOT_FIT", f"{action} does not fit case {case.id}: {why_not}. These do: {fitting}")
    if action == "settle" and verdict is None:
        raise Refused("INVALID_STATUS", "say which status the order is to have")
