"""The platform's two signatures."""

import hmac
from collections.abc import Iterable, Mapping
from functools import cache

import orjson

Fields = Mapping[str, str | int | bool | list[str]]


def is_signed_callback(keys: Iterable[bytes], timestamp: bytes, nonce: bytes, body: bytes, signature: bytes) -> bool:
    """Check a callback's signature on bytes, in constant time, so that no header can raise or leak a prefix."""
    signed, given = timestamp + nonce + body, signature.lower()
    for key in keys:
        mac = _keyed(key).copy()
        mac.update(signed)
        if hmac.compare_digest(mac.hexdigest().encode(), given):
            return True
    return False


@cache
def _keyed(key: bytes) -> hmac.HMAC:
    """An HMAC to copy, which is quicker than setting the key up for each callback."""
    return hmac.new(key, digestmod="sha256")


def sign_call(key: bytes, fields: Fields) -> str:
    """Sign a call's fields. A value that is not text is written as JSON with no spaces, an array in its own order."""
    pairs = (
        f"{name}={value if isinstance(value, str) else orjson.dumps(value).decode()}"
        for name, value in sorted(fields.items())
        if name != "sign" and value != ""
    )
    return hmac.digest(key, "&".join(pairs).encode(), "sha256").hex()
