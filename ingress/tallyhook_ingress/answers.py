"""Every answer that the callback route gives."""

import orjson
from starlette.responses import Response

_ROWS = {
    "RECEIVED": (202, None),
    "DUPLICATE": (200, None),
    "INVALID_PAYLOAD": (400, None),
    "INVALID_SIGNATURE": (401, "the signing headers are missing, malformed or wrong"),
    "STALE_TIMESTAMP": (401, None),
    "NONCE_REUSED": (401, "this nonce came before with another body"),
    "WRONG_MERCHANT": (403, None),
    "WRONG_ENVIRONMENT": (403, None),
    "CONFLICT": (409, "this identity came before with another body"),
    "TOO_LARGE": (413, "the body is over 256 KiB"),
    "FAILED": (503, "not known to be stored: send it again"),
}
RESULTS = tuple(_ROWS)


def answer(result: str, message: str | None = None, *, close: bool = False) -> Response:
    status, usual = _ROWS[result]
    body = {"result": result} if status < 300 else {"result": result, "message": message or usual}
    return Response(orjson.dumps(body), status, {"connection": "close"} if close else None, "application/json")
