"""The platform's two signatures."""

import hmac
from collections.abc import Iterable, Mapping

Fields = Mapping[str, str | int | bool]


def is_signed_callback(keys: Iterable[bytes], timestamp: bytes, nonce: bytes, body: bytes, signature: bytes) -> bool:
    """Compares bytes, in constant time, so that no header can raise an error or leak a prefix."""
    signed, given = timestamp + nonce + body, signature.lower()
    return any(hmac.compare_digest(hmac.digest(key, signed, "sha256").hex().encode(), given) for key in keys)


def sign_call(key: bytes, fields: Fields) -> str:
    pairs = (
        f"{name}={str(value).lower() if isinstance(value, bool) else value}"
        for name, value in sorted(fields.items())
        if name != "sign" and value != ""
    )
    return hmac.digest(key, "&".join(pairs).encode(), "sha256").hex()
