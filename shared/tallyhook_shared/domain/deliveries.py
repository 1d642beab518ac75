"""A message on its way to a destination, and what a sender says became of it."""

import time
from collections.abc import Mapping
from email.utils import mktime_tz, parsedate_tz
from typing import Literal, NamedTuple, Protocol

MessageState = Literal["pending", "delivered", "no_contact", "summarised", "failed"]

# Whose fault a failure is, as far as one answer shows. Only the destination's own trip its circuit breaker.
Fault = Literal["destination", "message", "unclear"]

LONGEST_RETRY_AFTER = 3600


class OutgoingMessage(NamedTuple):
    id: int
    message_id: str
    type: str
    user_id: str | None
    body: str
    attempts: int = 0  # before this one
    expired: bool = False  # this attempt is its last
    contact: Mapping[str, str] | None = None  # read only for a reminder
    surplus: bool = False  # an alert that is to be counted instead of sent


class DeliveryResult(NamedTuple):
    state: MessageState  # "pending" is a failure, to be retried
    error: str | None = None  # never with the URL, which can hold a token
    retry_after: float = 0  # at most LONGEST_RETRY_AFTER
    fault: Fault = "destination"
    recipient: str | None = None  # set if the service answered, and may object to all that this user is sent


DELIVERED = DeliveryResult("delivered")


class Sender(Protocol):
    async def send(self, message: OutgoingMessage) -> DeliveryResult:
        """Make one attempt, within 10 s. A failure of the destination is a receipt; raising blames the message."""

    async def close(self) -> None: ...


def fault_of_status(status: int) -> Fault:
    """Whose fault an HTTP status other than 2xx points to."""
    if status == 500:
        return "unclear"
    return "message" if 400 <= status < 500 and status not in (401, 402, 407, 408, 429) else "destination"


def seconds_to_wait(retry_after: str) -> float:
    """The wait that a `Retry-After` asks for, as a number or a date; 0 if it is neither."""
    try:
        date = parsedate_tz(retry_after)
        seconds = mktime_tz(date) - time.time() if date else float(retry_after)
    except (ValueError, OverflowError):
        return 0
    return min(seconds, LONGEST_RETRY_AFTER) if seconds > 0 else 0
