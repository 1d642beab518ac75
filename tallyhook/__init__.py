"""What the author of a Python handler needs. Every other name in Tallyhook's packages is private."""

from tallyhook_shared.messages.message import Message

__all__ = ["Message"]
