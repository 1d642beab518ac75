"""Reading the settings: variables win over secret files, which win over the TOML file."""

import os
import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails
from pydantic_settings import (
    BaseSettings,
    NestedSecretsSettingsSource,
    PydanticBaseSettingsSource,
    SettingsConfigDict,
    SettingsError,
)

from tallyhook_shared.errors import Refused
from tallyhook_shared.settings.model import Settings

CONFIG_VARIABLE = "TALLYHOOK_CONFIG"


class _Layered(BaseSettings, Settings):
    model_config = SettingsConfigDict(
        env_prefix="TALLYHOOK_", env_nested_delimiter="__", enable_decoding=False, secrets_dir_missing="error"
    )

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        secret_files = NestedSecretsSettingsSource(
            file_secret_settings, secrets_dir=os.environ.get("TALLYHOOK_SECRETS_DIR") or None
        )
        return env_settings, secret_files, init_settings


def read_settings(path: Path | None = None) -> Settings:
    """Read `path`, or else the file that TALLYHOOK_CONFIG names, if any. Raises Refused."""
    if path is None and os.environ.get(CONFIG_VARIABLE):
        path = Path(os.environ[CONFIG_VARIABLE])
    from_file = _read_file(path) if path else {}
    for key in from_file:
        if key.startswith("_"):  # pydantic-settings would take it for an option of its own
            raise Refused("INVALID_SETTINGS", f"wrong settings: {key}: is not a setting")
    try:
        return _Layered(**from_file)
    except ValidationError as error:
        hint = "" if path else f" ({CONFIG_VARIABLE} names no file)"
        problems = "; ".join(_describe(problem) for problem in error.errors())
        raise Refused("INVALID_SETTINGS", f"wrong settings{hint}: {problems}") from None
    except SettingsError as error:
        raise Refused("INVALID_SETTINGS", f"wrong settings: {error}") from None
    except (OSError, UnicodeDecodeError) as error:
        why = f"{error.filename}: {error.strerror}" if isinstance(error, OSError) else "one of them is not UTF-8 text"
        raise Refused("INVALID_SETTINGS", f"cannot read the files in TALLYHOOK_SECRETS_DIR: {why}") from None


def _read_file(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise Refused("INVALID_SETTINGS", f"cannot read the settings in {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise Refused("INVALID_SETTINGS", f"{path} is not UTF-8 text: save it as UTF-8") from None
    except tomllib.TOMLDecodeError as error:
        raise Refused("INVALID_SETTINGS", f"{path} is not valid TOML: {error}") from None


def _describe(problem: ErrorDetails) -> str:
    """Name the setting and never its value, which may be a secret."""
    place = list(map(str, problem["loc"]))
    if place[3:4] == ["destinations"]:
        del place[5:6]  # pydantic adds the destination's kind, which is not a key
    plain = {"missing": "is missing", "extra_forbidden": "is not a setting"}
    message = plain.get(problem["type"], problem["msg"].removeprefix("Value error, "))
    return f"{'.'.join(place)}: {message}" if place else message
