"""Admitting a callback that was signed, and refused only for its timestamp or its environment."""

from sqlalchemy import Connection

from tallyhook_shared.database.statements import IN_SCOPE, as_json, execute
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Refused
from tallyhook_shared.notifications.arrivals import Arrival
from tallyhook_shared.notifications.refusals import Refusal
from tallyhook_shared.platform.callbacks import environment_of, identify
from tallyhook_shared.platform.fields import parse_object
from tallyhook_shared.settings.model import Settings

ADMISSIBLE = ("STALE_TIMESTAMP", "WRONG_ENVIRONMENT")
_TAKEN = "another body is stored under its key, and the first body stands"


def examine(connection: Connection, settings: Settings, refusal: Refusal) -> tuple[Scope, Arrival]:
    """Check a refused request in every way but its clock, which was checked before the rest. Raises Refused."""
    if refusal.result not in ADMISSIBLE:
        raise _cannot(f"it was refused as {refusal.result}")
    try:
        payload = parse_object(refusal.body)
        identity = identify(payload, refusal.body_sha256.hex())
    except ValueError as error:
        raise _cannot(str(error)) from None
    if payload.get("agentCode") != refusal.agent_code:
        raise _cannot("it is for another merchant")
    environment = environment_of(payload)
    if environment is None or (scope := Scope(refusal.agent_code, environment)) not in settings.scopes:
        raise _cannot(f"it names {f'the {environment}' if environment else 'an'} environment, which is not enabled")
    stored = execute(
        connection,
        f"""
        SELECT body_sha256 FROM tallyhook.notifications
        WHERE key = :key AND {IN_SCOPE}
        """,
        scope,
        key=identity.key,
    ).scalar()
    if stored not in (None, refusal.body_sha256):
        raise _cannot(_TAKEN)
    arrival = Arrival.of(scope, refusal.headers, refusal.body)
    arrival.identify_as(identity)
    return scope, arrival


def admit(connection: Connection, arrival: Arrival) -> str:
    """Store a callback as the ingress would have. A worker then treats it like any other callback."""
    (result,) = execute(connection, "SELECT tallyhook.accept(:batch)", batch=as_json([arrival])).scalar_one()
    if result not in ("RECEIVED", "DUPLICATE"):
        raise _cannot(_TAKEN)
    if result == "DUPLICATE":
        return f"The same callback had been received since, as {arrival.key}."
    return f"The callback is stored in {arrival.environment} as {arrival.key}, and queued."


def _cannot(why: str) -> Refused:
    return Refused("NOT_ADMISSIBLE", f"this callback cannot be admitted: {why}")
