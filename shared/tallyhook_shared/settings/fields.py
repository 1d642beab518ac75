"""The kinds of value that settings are made of."""

import json
from typing import Annotated
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, SecretStr, StringConstraints


class Table(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)


def _listed(value: object) -> object:
    if not isinstance(value, str):
        return value
    try:
        return json.loads(value) if value.lstrip().startswith("[") else [value]
    except ValueError:
        raise ValueError('must be a JSON list such as ["a", "b"], or one plain value') from None


def url_with_scheme(*schemes: str) -> AfterValidator:
    def check(value: str | SecretStr) -> str | SecretStr:
        try:
            parts = urlsplit(value if isinstance(value, str) else value.get_secret_value())
            hosts = parts.netloc.rpartition("@")[2].split(",")  # libpq takes several
            usable = all(urlsplit(f"//{host}").port != 0 for host in hosts) and parts.scheme in schemes
            usable &= bool(parts.hostname) or "http" not in schemes
        except ValueError:  # its text would quote a part of the URL, which may be the password
            usable = False
        if not usable:
            raise ValueError("must be a URL that starts with " + " or ".join(f"{each}://" for each in schemes))
        return value

    return AfterValidator(check)


# A variable or a secret file can only hold text, so a list may be written as JSON or as its only item.
Listed = BeforeValidator(_listed)
Label = Annotated[str, StringConstraints(pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")]
HttpUrl = Annotated[str, url_with_scheme("http", "https")]
