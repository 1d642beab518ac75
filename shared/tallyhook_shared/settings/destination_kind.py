"""What the settings of every kind of destination have in common."""

from abc import abstractmethod
from typing import Annotated, get_args

from pydantic import Field

from tallyhook_shared.domain.messages import MessageType, Sender
from tallyhook_shared.settings.fields import Listed, Table


class BaseDestination(Table):
    types: Annotated[frozenset[MessageType], Listed, Field(min_length=1)] = frozenset(get_args(MessageType))
    messages_per_second: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    # How many worker processes of one lane may wait on this destination. The others stay free for the rest.
    workers: Annotated[int, Field(ge=1, le=64)] = 1

    @property
    def calls_at_once(self) -> int:
        """How many messages one pass may have in flight."""
        return 1


class SenderDestination(BaseDestination):
    """The base of a kind that brings its own sender, and gets retries, the rate limit and the circuit breaker."""

    @abstractmethod
    def sender(self) -> Sender:
        """Make a sender, which connects on first use. Raises ValueError if these settings cannot work."""
