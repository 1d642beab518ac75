"""Where messages go."""

import base64
from pathlib import Path
from typing import Annotated, Literal, get_args

from pydantic import AfterValidator, Field, SecretStr

from tallyhook_shared.settings.fields import Listed, Table, url_with_scheme

MessageType = Literal["order.updated", "liquidation.warning", "case.opened"]


def _signing_secret(secret: SecretStr) -> SecretStr:
    try:
        key = base64.b64decode(secret.get_secret_value().removeprefix("whsec_"), validate=True)
    except ValueError:
        key = b""
    if len(key) < 16:
        raise ValueError("must be whsec_ followed by at least 16 bytes in base64")
    return secret


class _Destination(Table):
    types: Annotated[frozenset[MessageType], Listed, Field(min_length=1)] = frozenset(get_args(MessageType))
    messages_per_second: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    # How many worker processes of one lane may wait on this destination. The others stay free for the rest.
    workers: Annotated[int, Field(ge=1, le=64)] = 1


class HttpDestination(_Destination):
    kind: Literal["http"]
    url: Annotated[SecretStr, url_with_scheme("http", "https")]
    secrets: Annotated[tuple[Annotated[SecretStr, AfterValidator(_signing_secret)], ...], Listed, Field(min_length=1)]
    concurrency: Annotated[int, Field(ge=1, le=512)] = 32


class AppriseDestination(_Destination):
    kind: Literal["apprise"]
    url: SecretStr
    templates: Path | None = None
    concurrency: Annotated[int, Field(ge=1, le=64)] = 8


class PythonDestination(_Destination):
    kind: Literal["python"]
    function: Annotated[str, Field(pattern=r"^[\w.]+:\w+$")]


Destination = Annotated[HttpDestination | AppriseDestination | PythonDestination, Field(discriminator="kind")]
