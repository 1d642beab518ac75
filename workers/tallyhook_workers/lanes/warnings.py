"""Turning liquidation warnings into messages. Each `notificationId` is its own warning, however alike two are."""

from datetime import UTC, datetime

import orjson
from sqlalchemy import Connection

from tallyhook_shared.notifications.store import StoredCallback
from tallyhook_shared.outbox.announcements import Announcement, announce
from tallyhook_shared.platform.callbacks import LiquidationWarning, read_warning, warning_priority
from tallyhook_shared.platform.fields import parse_object
from tallyhook_shared.queue.lanes import LATE, LATE_AFTER_SECONDS
from tallyhook_shared.queue.tasks import Task
from tallyhook_shared.settings.model import Settings
from tallyhook_workers.engine.work import Results
from tallyhook_workers.lanes.inbox import CallbackBatch


def announce_warnings(settings: Settings, connection: Connection, tasks: list[Task]) -> Results:
    inbox = CallbackBatch(connection, settings, tasks)
    now = datetime.now(UTC)
    announcements = []
    for notification in inbox.notifications:
        try:
            warning = read_warning(parse_object(notification.body))
        except ValueError as error:
            inbox.park_with_case(
                notification, "invalid_payload", f"The warning cannot be used: {error}. Nobody was reminded."
            )
            continue
        announcements.append(_announcement(notification, warning, now))
        wanted = any("liquidation.warning" in each.types for each in settings.destinations(notification.scope).values())
        inbox.processed(notification, "announced" if wanted else "no_destination")
    announce(connection, settings, announcements)
    return inbox.write()


def _announcement(notification: StoredCallback, warning: LiquidationWarning, now: datetime) -> Announcement:
    is_late = (now - warning.occurred_at).total_seconds() > LATE_AFTER_SECONDS
    return Announcement(
        notification.scope,
        "liquidation.warning",
        warning.notification_id,
        {**warning._asdict(), "payload": orjson.Fragment(notification.body)},  # as it came, so no number loses a digit
        user_id=warning.user_id,
        priority=warning_priority(warning.severity) + (LATE if is_late else 0),
        occurred_at=warning.occurred_at,
    )
