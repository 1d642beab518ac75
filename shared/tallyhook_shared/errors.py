"""Errors, sorted by what happens next. Their messages are safe to show and to log."""


class Refused(Exception):
    """The request is wrong, and repeating it will not help. Nothing was changed."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.message = message


class Unavailable(Exception):
    """The database cannot be used now. Nobody's work is at fault: wait, and try again."""


class Busy(Unavailable):
    """Others hold what the transaction needs. It was rolled back."""


class TooSlow(Busy):
    """A statement ran out of time, and not by waiting for a lock."""
