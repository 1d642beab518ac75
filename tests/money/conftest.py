import runpy
from contextlib import closing
from pathlib import Path

import httpx
import pytest

from tests.harness.servers import serving
from tests.harness.site import TOKENS, WEBHOOK_SECRET

EXAMPLE = Path(__file__).parents[2] / "examples" / "external_wallet.py"


@pytest.fixture(scope="session")
def example():
    """The names that the documented backend defines."""
    return runpy.run_path(str(EXAMPLE))


@pytest.fixture
def new_external_site(new_site, example):
    """A site whose messages go to the documented backend. Its wallet is in `.wallet`."""
    api = httpx.Client(headers={"Authorization": f"Bearer {TOKENS['production']}"}, trust_env=False, timeout=30)
    wallet = example["Wallet"](":memory:", api)
    with api, closing(wallet.db), serving(example["create_app"](wallet, WEBHOOK_SECRET)) as url:

        def new_external_site(**options):
            production = {"destinations": {"backend": {"url": f"{url}/tallyhook"}}}
            site = new_site(shop={"wallet": "external", "production": production}, **options)
            api.base_url = f"{site.api_url}/v1/production"
            site.wallet, site.wallet_url = wallet, url
            return site

        yield new_external_site
