from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from tallyhook_workers.passes import Worker
from tests.console.chromium import chromium
from tests.console.tabs import PHONE, Tab
from tests.harness.console import OPERATORS, Operator


@pytest.fixture
def site(new_site):
    return new_site(extra=OPERATORS, shop={"production": {"limits": {"approve_above": "1000"}}})


@pytest.fixture
def visitor(site):
    """Has not logged in."""
    return site.enter_context(Operator(site))


@pytest.fixture
def operator(site):
    return site.enter_context(Operator(site)).logged_in()


@pytest.fixture
def two_merchants(new_site):
    """`shop` comes first, and the operator `outsider` has only `other`."""
    other = {"agent_code": "OTHER1", "secrets": ["x"], "platform_url": new_site().platform.url, "production": {}}
    outsider = OPERATORS["operators"]["oncall"] | {"merchants": ["other"]}
    operators = OPERATORS["operators"] | {"outsider": outsider}
    return new_site(extra={"operators": operators, "merchants": {"other": other}})


@pytest.fixture(scope="module")
def browser():
    """Playwright holds this thread's event loop for as long as it runs, so a site's worker uses another thread."""

    def elsewhere(method):
        return lambda *arguments: pool.submit(method, *arguments).result()

    with ThreadPoolExecutor(1) as pool, pytest.MonkeyPatch.context() as patch, chromium() as browser:
        for name in ("run_due", "close"):
            patch.setattr(Worker, name, elsewhere(getattr(Worker, name)))
        yield browser


@pytest.fixture
def new_tab(new_site, browser):
    """Each tab that it makes has cookies of its own, and is closed before its site."""
    with ExitStack() as stack:
        yield lambda site: Tab(stack.enter_context(browser.new_context(viewport=PHONE)), site)


@pytest.fixture
def tab(site, new_tab):
    return new_tab(site).open().log_in()
