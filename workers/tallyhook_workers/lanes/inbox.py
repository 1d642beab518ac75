"""A batch of notifications, and what is decided about each."""

from sqlalchemy import Connection

from tallyhook_shared.cases.store import close_causes, open_cases
from tallyhook_shared.domain.cases import CaseKind, NewCase, cause
from tallyhook_shared.notifications.store import CallbackOutcome, State, StoredCallback, read_received, record_outcomes
from tallyhook_shared.queue.tasks import Reschedule, Task
from tallyhook_shared.settings.model import Settings
from tallyhook_workers.engine.work import Result, Results


class CallbackBatch:
    def __init__(self, connection: Connection, settings: Settings, tasks: list[Task]) -> None:
        self.notifications = read_received(connection, [task.subject for task in tasks])
        self._connection = connection
        self._settings = settings
        self._outcomes: dict[int, CallbackOutcome] = {}
        self._results: Results = {}
        self._cases: list[NewCase] = []

    def processed(self, notification: StoredCallback, note: str, reschedule: Reschedule | None = None) -> None:
        self._note(notification, "processed", note, reschedule)

    def parked(self, notification: StoredCallback, note: str, reschedule: Reschedule | None = None) -> None:
        self._note(notification, "parked", note, reschedule)

    def park_with_case(self, notification: StoredCallback, kind: CaseKind, detail: str) -> None:
        self.parked(notification, kind)
        names = notification.order_no, notification.key
        self._cases.append(
            NewCase(notification.scope, kind, notification.id, detail, (), *names, None, notification.id)
        )

    def write(self) -> Results:
        record_outcomes(self._connection, self._outcomes)
        open_cases(self._connection, self._settings, self._cases)
        gone = [cause("refused_delivery", f"{each.agent_code}:{each.body_sha256}") for each in self.notifications]
        for each in self.notifications:
            if each.was_seen:
                gone.append(cause("task_failed", each.id))
                if self._outcomes[each.id].note != "unknown_order":
                    gone.append(cause("unknown_order", each.id))
        close_causes(self._connection, gone, "the callback has been processed since")
        return self._results

    def _note(self, notification: StoredCallback, state: State, note: str, reschedule: Reschedule | None) -> None:
        self._outcomes[notification.id] = CallbackOutcome(state, note)
        context = {"agent_code": notification.agent_code, "key": notification.key, "order_no": notification.order_no}
        self._results[notification.id] = Result(note, context, reschedule)
