"""Named tokens for a site: one for each scope alone, named after it, and one with `everything`."""

from typing import get_args

from tallyhook_shared.settings.access import TokenScope

SCOPES = {scope: [scope] for scope in get_args(TokenScope)} | {"everything": list(get_args(TokenScope))}
SECRETS = {name: f"secret-of-{name}-" + "x" * 32 for name in SCOPES}
SHOP = {"production": {"tokens": {name: {"secrets": [SECRETS[name]], "scopes": SCOPES[name]} for name in SCOPES}}}


def call(site, token, method, path, json=None, *, url=None, **options):
    headers = {"Authorization": f"Bearer {SECRETS[token]}"}
    return site.http.request(
        method, f"{url or site.api_url}/v1/production{path}", json=json, headers=headers, **options
    )


def error_of(answer):
    return answer.status_code, answer.json()["error"]
