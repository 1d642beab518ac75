"""Templates, and how values are written in them."""

import re
from datetime import UTC, datetime
from decimal import Decimal

from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape
from starlette.responses import HTMLResponse

from tallyhook.console.guards import HEADERS
from tallyhook.console.receipts import new_form_id
from tallyhook.operations.actions.engine.model import action_named
from tallyhook.operations.lookups.differences import hidden_differences
from tallyhook_shared.domain.amounts import format_amount
from tallyhook_shared.text import printable

_LONGEST_VALUE = 4000


def render(template: str, status: int = 200, /, **values: object) -> HTMLResponse:
    return HTMLResponse(_TEMPLATES.get_template(f"{template}.html").render(values), status, HEADERS)


def _as_text(value: object) -> object:
    """Spell out escapes and changes of direction. Every value passes through here, so no page can forget to."""
    if value is None:
        return ""
    return printable(value, _LONGEST_VALUE) if isinstance(value, str) and not isinstance(value, Markup) else value


def _verbatim(body: bytes | str) -> Markup:
    """Write a body whole, and with its line breaks."""
    text = body if isinstance(body, str) else body.decode(errors="backslashreplace")
    return escape("\n".join(printable(line, len(line)) for line in text.split("\n")))


def _marked_spaces(name: str) -> Markup:
    """Mark spaces that lead, trail or repeat. The stylesheet draws the mark, so a copy of the name stays exact."""
    return Markup(re.sub(r"^ +| +$| {2,}", lambda run: '<span class="space"> </span>' * len(run[0]), _escaped(name)))


def _escaped(text: str) -> str:
    return str(escape(printable(text, _LONGEST_VALUE)))


def _amount(amount: Decimal | str, signed: bool = False) -> str:
    """Write an amount with no grouping, so that what is copied from a page is what the API takes."""
    text = format_amount(Decimal(amount))
    return f"+{text}" if signed and Decimal(amount) > 0 else text


def _time(moment: datetime | str) -> str:
    moment = datetime.fromisoformat(moment) if isinstance(moment, str) else moment
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S}"


def _duration(seconds: float) -> str:
    for unit, size in (("d", 86400), ("h", 3600), ("min", 60)):
        if seconds >= 2 * size:
            return f"{seconds // size:.0f} {unit}"
    return f"{max(seconds, 0):.0f} s"


def _sentence(text: str) -> str:
    """Make a sentence of an error, which is worded to follow `tallyhook: `."""
    return re.sub(r"^[a-z]+(?= )", lambda word: word[0].capitalize(), text) + ("" if text.endswith(".") else ".")


def _prose(text: str) -> Markup:
    """Write the product's own advice, in which backticks mark code."""
    return Markup(re.sub(r"`([^`]*)`", r"<code>\1</code>", _escaped(text)))


_TEMPLATES = Environment(
    loader=PackageLoader("tallyhook.console"),
    autoescape=True,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_TEMPLATES.globals.update(new_form_id=new_form_id, hidden_differences=hidden_differences, action_named=action_named)
_TEMPLATES.filters.update(
    verbatim=_verbatim,
    marked_spaces=_marked_spaces,
    amount=_amount,
    time=_time,
    duration=_duration,
    sentence=_sentence,
    prose=_prose,
    upper_first=lambda text: text[:1].upper() + text[1:],
    age=lambda moment: _duration((datetime.now(UTC) - moment).total_seconds()),
    number="{:,}".format,
    words=lambda name: name.replace("_", " "),
)
