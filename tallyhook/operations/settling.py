"""Settling one order as one operator, which `approve_above` may forbid. Larger settles go through `proposals`."""

from sqlalchemy import Connection

from tallyhook.operations.actions.engine.previews import Preview, require_revision, revision_of
from tallyhook.operations.approval_limit import require_within_limit, why_approval_is_needed
from tallyhook.operations.orders import Verdict, preview_settlement, require_family, settle_order
from tallyhook.operations.totals import amounts_at_stake
from tallyhook_shared.cases.actions import Actor
from tallyhook_shared.domain.cases import Case
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.settings.model import Settings


def preview_settle(
    connection: Connection, settings: Settings, scope: Scope, order_no: str, verdict: Verdict
) -> Preview:
    """Show a settle, and in `needs_approval` whether it can only be proposed. Raises Refused."""
    preview = preview_settlement(connection, scope, order_no, verdict)
    at_stake = amounts_at_stake(require_family(connection, scope, order_no).order, verdict.amount)
    return preview._replace(needs_approval=why_approval_is_needed(settings, scope, at_stake))


def settle_alone(
    connection: Connection,
    settings: Settings,
    scope: Scope,
    order_no: str,
    verdict: Verdict,
    by: Actor,
    revision: str,
    case: Case | None = None,
) -> str:
    """Book one operator's decision. Raises Refused, with the code NEEDS_APPROVAL if it must be proposed."""
    family = require_family(connection, scope, order_no)
    require_revision(revision, revision_of(family))  # so the limit is checked on the order that is then settled
    require_within_limit(settings, scope, amounts_at_stake(family.order, verdict.amount))
    return settle_order(connection, settings, scope, order_no, verdict, by, revision, case)
