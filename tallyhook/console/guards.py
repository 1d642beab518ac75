"""What every request must pass, and the headers that every answer carries."""

import hmac
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import Response

from tallyhook_shared.errors import Refused

SESSION_COOKIE = "tallyhook_session"
LOGIN_COOKIE = "tallyhook_login"  # stands in for the session in the login form's CSRF token

HEADERS = {
    "content-security-policy": (
        "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "cache-control": "no-store",
    "cross-origin-opener-policy": "same-origin",
    "cross-origin-resource-policy": "same-origin",
    "referrer-policy": "same-origin",
    "x-content-type-options": "nosniff",
}

_LARGEST_FORM = 64 * 1024


async def read_fields(request: Request) -> dict[str, str]:
    """The form of a POST, and otherwise the query. A field left empty is left out."""
    if request.method != "POST":
        return {name: value for name, value in request.query_params.items() if value}
    body = b""
    async for chunk in request.stream():
        body += chunk
        if len(body) > _LARGEST_FORM:
            raise Refused("TOO_LARGE", "the form is over 64 KiB")
    return dict(parse_qsl(body.decode(errors="replace")))


def require_own_form(request: Request, fields: dict[str, str], token: str) -> None:
    """Cookies are shared with other ports and can be planted from sibling hosts, so the browser's word counts too."""
    is_from_here = request.headers.get("sec-fetch-site", "same-origin") in ("same-origin", "none")
    if not (is_from_here and token and hmac.compare_digest(fields.get("csrf", "").encode(), token.encode())):
        raise Refused("FORGED", "this form is out of date or came from another site: load its page again")


def set_cookie(request: Request, response: Response, name: str, value: str | None) -> None:
    """None removes it. Lax, so that a link in an alert opens its page; no GET changes anything."""
    is_https = request.url.scheme == "https" or request.headers.get("x-forwarded-proto", "").startswith("https")
    response.set_cookie(
        name, value or "", max_age=None if value else 0, path="/console", secure=is_https, httponly=True, samesite="lax"
    )
