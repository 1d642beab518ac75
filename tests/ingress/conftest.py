import pytest

from tallyhook_ingress.app import create_app
from tallyhook_ingress.server import OPTIONS
from tests.harness.servers import serving


@pytest.fixture
def new_site(new_site):
    """Its ingress runs in this process, with the protocol and the options of `tallyhook ingress`."""

    def with_ingress(**options):
        site = new_site(**options)
        site.ingress_url = site.enter_context(serving(create_app(site.settings), **OPTIONS))
        return site

    return with_ingress
