"""No value that the manual or `deploy/` prints works as a secret in a real installation."""

import re
from pathlib import Path

import pytest
from pydantic import ValidationError

from tallyhook_shared.settings.model import Settings

ROOT = Path(__file__).parents[2]
_ASSIGNED = re.compile(r"""(?:secrets?|tokens?|password(?:_hash)?) ?[=:] ?\[?["']?([^\s"'`\]$(<]+)""", re.IGNORECASE)
WHSEC = "whsec_" + "A" * 32


def settings(platform="p", token="t" * 32, named="n" * 32, signing=WHSEC, flower="f" * 8, url="https://6mm.invalid"):
    production = {
        "api_tokens": [token],
        "tokens": {"reports": {"secrets": [named], "scopes": ["read"]}},
        "destinations": {"backend": {"kind": "http", "url": "https://backend.invalid", "secrets": [signing]}},
    }
    return Settings(
        database_url="postgresql://db",
        broker_url="redis://redis",
        flower={"username": "admin", "password": flower},
        merchants={"shop": {"agent_code": "S", "secrets": [platform], "platform_url": url, "production": production}},
    )


def printed_values():
    pages = [ROOT / "README.md", *ROOT.glob("docs/*.md"), *ROOT.glob("deploy/*/*.toml")]
    code = (
        block
        for page in pages
        for block in (page.read_text().split("```")[1::2] or [page.read_text()] * (page.suffix != ".md"))
    )
    return {value for block in code for value in _ASSIGNED.findall(block) if not value.endswith((",", "_"))}


@pytest.mark.parametrize("use", ["platform", "token", "named", "signing", "flower"])
def test_no_printed_value_works_as_any_secret(use):
    assert settings()
    assert "replace-with-the-output-of-openssl-rand-hex-24" in printed_values()
    for value in printed_values():
        with pytest.raises(ValidationError):
            settings(**{use: value})


def test_against_a_simulator_a_sample_may_sign_but_is_never_a_token():
    local = "http://127.0.0.1:9000"
    assert settings(
        platform="the-api-secret-from-6mm", signing="whsec_b25seS1mb3ItdHJ5aW5nLXRoZS1leGFtcGxlLW91dCE=", url=local
    )
    with pytest.raises(ValidationError, match="api_tokens has a sample value from the manual"):
        settings(token="replace-with-the-output-of-openssl-rand-hex-24", url=local)
