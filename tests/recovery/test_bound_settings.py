"""The settings that stored data depends on."""

import pytest

from tallyhook.local.processes import LocalError
from tallyhook.local.resuming import resume_work
from tallyhook_shared.recovery.bound_settings import SettingsChanged
from tests.harness import commands


@pytest.fixture
def used(new_site):
    """An installation with an external wallet, in which a user has withdrawn 25."""
    site = new_site(shop={"wallet": "external"})
    site.save("WD-1", amount="25", submit=True)
    site.work()
    return site


@pytest.mark.parametrize(
    ("change", "says"),
    [
        ({"wallet": "builtin"}, "(25 USDT in production) would become spendable"),
        ({"platform_url": "https://other.invalid"}, "has the host other.invalid, and had loopback"),
        ({"agent_code": "shop01"}, "the stored data has SHOP01 (orders: 1, balances: 1"),
    ],
)
def test_nothing_works_under_a_changed_setting_until_a_person_accepts_it(used, new_site, change, says):
    site = new_site(database_url=used.database_url, shop={"wallet": "external"} | change)
    for service in (["api", "--port", "1"], ["worker"], ["run-due"], ["orders", "audit"]):
        with pytest.raises(SettingsChanged, match="accept-settings") as refused:
            commands.invoke(site, *service)
        assert says in str(refused.value)
    # This is an API that started while Postgres was away.
    assert site.api("GET", "/orders").status_code == site.http.get(f"{site.api_url}/readyz").status_code == 503

    assert commands.invoke(site, "accept-settings", "--reason", "x", input="n\n").exit_code == 1
    assert says in commands.decide(site, "accept-settings")

    (action,) = site.get("/actions", params={"action": "accept settings"})["items"]
    assert (action["operator"], says in action["detail"]) == ("on-call", True)
    assert "nothing to accept" in commands.decide(site, "accept-settings")


def test_the_processes_exit_with_the_reason(used, new_site):
    done = new_site(database_url=used.database_url).run("worker")
    assert (done.returncode, "would become spendable" in done.stderr) == (1, True)


def test_loopback_is_one_host_and_a_merchant_with_no_data_may_change_anything(used, new_site):
    moved = new_site(database_url=used.database_url, shop={"wallet": "external", "platform_url": "http://LOCALHOST:1"})
    assert moved.balance() == ("25", "0")
    unused = new_site(shop={"wallet": "external", "platform_url": "https://typo.invalid", "agent_code": "shop01"})
    assert unused.cases() == []
    assert new_site(database_url=unused.database_url).save("WD-1")["status"] == "PENDING"


def test_a_local_stack_starts_under_a_changed_setting_only_when_told_to(used, new_site):
    settings = new_site(database_url=used.database_url, shop={"wallet": "builtin"}).settings
    with pytest.raises(LocalError, match=r"would become spendable.*\n.*up --accept-settings"):
        resume_work(settings, accept_settings=False, is_simulated=True)
    resume_work(settings, accept_settings=True, is_simulated=True)
    resume_work(settings, accept_settings=False, is_simulated=True)
