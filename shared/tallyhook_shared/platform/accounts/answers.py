"""The platform's answers about accounts, as far as Tallyhook relies on them. Further fields are ignored."""

from decimal import Decimal
from typing import Annotated, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, ValidationError
from pydantic.alias_generators import to_camel

from tallyhook_shared.domain.amounts import parse_amount
from tallyhook_shared.platform.fields import Payload, required_name


def _printable(text: str) -> str:
    if not text.isprintable():
        raise ValueError("is not printable")
    return text


Amount = Annotated[Decimal, PlainValidator(lambda text: parse_amount(text, signed=True))]
Name = Annotated[str, PlainValidator(lambda value: required_name({"it": value}, "it"))]
Credential = Annotated[str, Field(min_length=1, repr=False), AfterValidator(_printable)]
UnixSeconds = Annotated[int, Field(gt=0, lt=253402300800)]  # before the year 10000


class Fields(BaseModel):
    """An object in an answer. A field has the platform's name, in snake case."""

    model_config = ConfigDict(alias_generator=to_camel, strict=True, frozen=True, hide_input_in_errors=True)


class Binding(Fields):
    platform_user_id: Name
    bind_status: Name
    is_simulated_user: bool | None = None


class EntryUrl(Fields):
    web_url: Credential
    expire_at: UnixSeconds


class EmbedToken(Fields):
    embed_token: Credential
    expire_at: UnixSeconds


class FundingAssets(Fields):
    available_amount: Amount
    held_amount: Amount


class Assets(Fields):
    platform_user_id: Name
    environment: str | None = None
    is_simulated_user: bool | None = None
    wallet_balance: Amount
    available_balance: Amount
    frozen_margin: Amount
    used_margin: Amount
    isolated_margin: Amount
    funding: FundingAssets | None = None  # not reported, which is not zero


class MarginBalance(Fields):
    currency: Name
    deposit_balance: Amount


class MerchantAccount(Fields):
    assets: list[MarginBalance]


Model = TypeVar("Model", bound=BaseModel)


def read_as(model: type[Model], payload: Payload) -> Model:
    """Read a successful answer. Raises ValueError, which names fields and never quotes one: it may be a login."""
    try:
        return model.model_validate(payload)
    except ValidationError as error:
        fields = [".".join(map(str, each["loc"])) for each in error.errors()[:5]]
        raise ValueError(f"the answer has no usable {', '.join(fields)}") from None
