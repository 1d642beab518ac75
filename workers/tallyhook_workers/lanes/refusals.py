"""Opening the case for a request that was signed and refused."""

from sqlalchemy import Connection

from tallyhook_shared.cases.store import open_cases
from tallyhook_shared.domain.cases import NewCase
from tallyhook_shared.notifications.refusals import Refusal, read_refusals
from tallyhook_shared.notifications.second_look import body_differences
from tallyhook_shared.queue.tasks import Task
from tallyhook_shared.settings.model import Settings
from tallyhook_workers.engine.work import Result, Results


def file_refusals(settings: Settings, connection: Connection, tasks: list[Task]) -> Results:
    results = {task.subject: Result("pruned", {}) for task in tasks}
    cases = []
    for refusal in read_refusals(connection, list(results)):
        context = {"agent_code": refusal.agent_code, "key": refusal.key, "order_no": refusal.order_no}
        if refusal.accepted_sha256 == refusal.body_sha256:  # these very bytes are stored, so nothing is missing
            results[refusal.id] = Result("accepted_since", context)
        else:
            cases.append(_case(refusal))
            results[refusal.id] = Result(cases[-1].kind, context)
    open_cases(connection, settings, cases)
    return results


def _case(refusal: Refusal) -> NewCase:
    case = NewCase(
        refusal.scope,
        "refused_delivery",
        f"{refusal.agent_code}:{refusal.body_sha256.hex()}",
        f"A signed callback was refused as {refusal.result}: {refusal.message or 'its nonce came with another body'}.",
        order_no=refusal.order_no,
        notification_key=refusal.key,
        subject=refusal.id,
    )
    if refusal.result == "CONFLICT":
        detail = "A callback came with a known identity and another body. The first body stands."
        return case._replace(kind="conflict", detail=detail, differences=body_differences(refusal))
    return case._replace(kind="invalid_payload") if refusal.result == "INVALID_PAYLOAD" else case
