"""A request as a page's function sees it: its fields, its operator, and its merchant and environment."""

from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any, get_args

from sqlalchemy import Connection
from starlette.requests import Request
from starlette.responses import Response

from tallyhook.console.access import Access, Permission, Place
from tallyhook.console.receipts import Progress, Result
from tallyhook.console.rendering import render
from tallyhook.console.sessions import Session
from tallyhook.operations.lookups.search import without_pasted_spaces
from tallyhook.operations.orders import Verdict, read_verdict
from tallyhook_shared.cases.actions import Actor
from tallyhook_shared.database.pages import PageRequest
from tallyhook_shared.database.transactions import Database
from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.errors import Refused
from tallyhook_shared.settings.model import Settings

PAGE_SIZE = 50


@dataclass(frozen=True)
class ConsoleRequest:
    http: Request
    fields: dict[str, str]
    settings: Settings
    database: Database
    session: Session
    access: Access
    place: Place
    notices: dict[str, object] = field(default_factory=dict)  # what the frame says above every page
    progress: Progress = field(default_factory=dict)  # how far the earlier batches of this form got

    @property
    def scope(self) -> Scope:
        return self.place.scope

    @property
    def actor(self) -> Actor:
        return Actor(self.session.operator, self.fields.get("reason", ""), "console")

    @property
    def verdict(self) -> Verdict:
        return read_verdict(self.text("status"), self.optional("amount"))

    @property
    def page_request(self) -> PageRequest:
        return PageRequest(PAGE_SIZE, self.number("cursor") if "cursor" in self.fields else None)

    def optional(self, field: str) -> str | None:
        return _checked(field, self.fields.get(field))

    def typed(self, field: str) -> str | None:
        """Read a filter, without the spaces that came with a paste."""
        return _checked(field, self.fields.get(field, "").strip())

    def name(self, connection: Connection, field: str) -> str | None:
        """Read a filter that holds a user id or an order number, of which spaces can be a part."""
        return _checked(field, without_pasted_spaces(connection, self.scope, self.fields.get(field, "")))

    def text(self, field: str) -> str:
        if (value := self.optional(field)) is None:
            raise Refused("INVALID_REQUEST", f"the {field} is missing")
        return value

    def number(self, field: str) -> int:
        value = self.text(field)
        if not (value.isascii() and value.isdigit() and len(value) <= 18):
            raise Refused("INVALID_REQUEST", f"the {field} must be a whole number")
        return int(value)

    def time(self, field: str) -> datetime:
        """Read a date, or a date and a time. It is in UTC unless it says otherwise."""
        try:
            moment = datetime.fromisoformat(self.text(field).strip())
            return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)
        except (ValueError, OverflowError):
            raise Refused("INVALID_REQUEST", f"the {field} must be a time such as 2026-03-31 14:00") from None

    def optional_time(self, field: str) -> datetime | None:
        return self.time(field) if field in self.fields else None

    def choice(self, field: str, literal: object) -> Any:
        """Read a field that holds one of the values of a Literal type, or is left out."""
        if (value := self.fields.get(field)) not in (None, *get_args(literal)):
            raise Refused("INVALID_REQUEST", f"the {field} must be one of: {', '.join(get_args(literal))}")
        return value

    def show(self, template: str, status: int = 200, /, **values: object) -> Response:
        frame = {
            "place": self.place,
            "places": self.access.places,
            "may_act": Permission.ACT in self.access.permissions,
            "session": self.session,
            "fields": self.fields,
            "url": self.place.url,
            "here": self._here,
        }
        return render(template, status, **frame, **self.notices, **values)

    def done(self, message: str, page: str, /, **query: object) -> Result:
        """Make an action's result, to be shown on the given page."""
        return Result(message, self.place.url(page, **query))

    def _here(self, **changed: object) -> str:
        """Make this page's address, with some fields changed and without the last form's result."""
        page = self.http.scope["path"].removeprefix(self.place.url())
        return self.place.url(page, **self.fields | {"done": None, "lapsed": None} | changed)


def _checked(field: str, value: str | None) -> str | None:
    if value and (len(value) > 400 or not value.isprintable()):
        raise Refused("INVALID_REQUEST", f"the {field} must be at most 400 printable characters, not: {value}")
    return value or None
