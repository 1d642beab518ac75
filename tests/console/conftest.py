import pytest

from tests.console.operators import OPERATORS, Operator


@pytest.fixture
def site(new_site):
    return new_site(extra=OPERATORS)


@pytest.fixture
def visitor(site):
    """Has not logged in."""
    return site.enter_context(Operator(site))


@pytest.fixture
def operator(site):
    return site.enter_context(Operator(site)).logged_in()
