"""Admitting a callback that was signed, and refused only for its timestamp or its environment."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from tallyhook.operations.actions.engine.items import CaseAction
from tallyhook.operations.actions.engine.model import Bulk, Context, Done, Item
from tallyhook.operations.actions.engine.previews import Forecast, Money, Preview
from tallyhook.operations.actions.engine.request import ActionRequest
from tallyhook_shared.cases.store import close_causes
from tallyhook_shared.domain.cases import Difference
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Refused
from tallyhook_shared.notifications.arrivals import Arrival
from tallyhook_shared.notifications.refusals import Refusal
from tallyhook_shared.notifications.second_look import accept, body_differences, with_accepted
from tallyhook_shared.platform.callbacks import environment_of, identify
from tallyhook_shared.platform.fields import parse_object

_TAKEN = "another body is stored under its key, and the first body stands"


class _Admission(NamedTuple):
    scope: Scope  # the one that the callback names
    arrival: Arrival
    refusal: Refusal

    @property
    def conflict(self) -> list[Difference]:
        is_taken = self.refusal.accepted_sha256 not in (None, self.refusal.body_sha256)
        return body_differences(self.refusal) if is_taken else []


class Admit(CaseAction):
    name, participle, refusal_code = "admit", "admitted", "NOT_ADMISSIBLE"
    follows_order = False  # admitting one callback changes the order of the next
    bulk = Bulk(
        "admit",
        "cases",
        "Admitted",
        "Each callback is stored, and booked if it matches its order. Warnings go out, however late.",
    )

    def __init__(self, context: Context, request: ActionRequest) -> None:
        super().__init__(context, request)
        self._forecast = Forecast(self.connection, self.settings)
        self._admissions: dict[int, _Admission] = {}
        self._bodies: dict[tuple[Scope, str | None], bytes] = {}  # the hash of the first with each key

    def examine(self, item: Item) -> Preview | str:
        if isinstance(admission := _read_admission(self.context, item.refusal), str):
            return admission
        scope, arrival, refusal = self._admissions[item.id] = admission
        if differences := admission.conflict:
            return f"{_TAKEN}: " + "; ".join(f"{field} is {new}, not {first}" for field, first, new in differences)
        if self._bodies.setdefault((scope, arrival.key), refusal.body_sha256) != refusal.body_sha256:
            return "an earlier callback of this selection has its key, and the first body stands"
        if refusal.accepted_sha256:
            return Preview("The same callback has been received since, so only the case closes. No money moves.")
        preview = self._forecast.of(scope, refusal.body, item.family)
        if preview.money and scope != self.scope:  # play money is not added to real money
            currency, amount = preview.money
            preview = preview._replace(money=Money(f"{currency} in {scope.environment}", amount))
        return preview._replace(summary=f"It is stored in {scope.environment}. {preview.summary}", booked_in=scope)

    def apply(self, items: Sequence[Item]) -> Iterator[Done]:
        for item in items:
            assert item.case
            arrival = self._admissions[item.id].arrival
            if (result := accept(self.connection, arrival)) not in ("RECEIVED", "DUPLICATE"):
                raise Refused(self.refusal_code, f"{item.name} cannot be admitted: {_TAKEN}")
            close_causes(self.connection, [item.case.cause or ""], f"admitted by {self.by.operator}")
            detail = f"The callback is stored in {arrival.environment} as {arrival.key}, and queued."
            if result == "DUPLICATE":
                detail = f"The same callback had been received since, as {arrival.key}."
            yield Done(detail, item.id, arrival.order_no)


def conflict_of(context: Context, refusal: Refusal | None) -> list[Difference]:
    """List where a callback that could otherwise be admitted differs from the one that is stored under its key."""
    admission = _read_admission(context, refusal)
    return [] if isinstance(admission, str) else admission.conflict


def _read_admission(context: Context, refusal: Refusal | None) -> _Admission | str:
    """Check a refused request in every way but its clock, which was checked before the rest."""
    if refusal is None:
        return "its request has been pruned"
    if refusal.result not in ("STALE_TIMESTAMP", "WRONG_ENVIRONMENT"):
        return f"it was refused as {refusal.result}"
    try:
        payload = parse_object(refusal.body)
        identity = identify(payload, refusal.body_sha256.hex())
    except ValueError as error:
        return str(error)
    if payload.get("agentCode") != refusal.agent_code:
        return "it is for another merchant"
    environment = environment_of(payload)
    if environment is None or (scope := Scope(refusal.agent_code, environment)) not in context.settings.scopes:
        return f"it names {f'the {environment}' if environment else 'an'} environment, which is not enabled"
    arrival = Arrival.of(scope, refusal.headers, refusal.body)
    arrival.identify_as(identity)
    return _Admission(scope, arrival, with_accepted(context.connection, refusal, arrival))
