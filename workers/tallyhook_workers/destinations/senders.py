"""What a kind of destination has to do."""

from typing import NamedTuple, Protocol

from tallyhook_shared.messages.deliveries import MessageState, Outgoing


class Receipt(NamedTuple):
    state: MessageState  # "pending" is a failure, to be retried
    error: str | None = None  # never with the URL, which can hold a token
    retry_after: float = 0
    recipient: str | None = None  # set if the service answered, and may object only to this recipient


DELIVERED = Receipt("delivered")


class Sender(Protocol):
    async def send(self, message: Outgoing) -> Receipt: ...

    async def close(self) -> None: ...
