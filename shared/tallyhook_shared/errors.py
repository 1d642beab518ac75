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
    """A lock or a statement took too long. The transaction was rolled back."""
