import json

import pytest

from tallyhook_shared.destinations import watch_removed_destinations
from tests.harness import bodies
from tests.harness.site import WEBHOOK_SECRET

WHY = ("--reason", "maintenance", "--operator", "ops")


def actions(site):
    return [row.action for row in site.sql("SELECT action FROM tallyhook.actions WHERE operator = 'ops' ORDER BY id")]


def watch(site):
    with site.database.transaction() as connection:
        watch_removed_destinations(connection, site.settings)


@pytest.fixture
def renamed(site_with):
    """`backend` has become `new`, which takes only warnings, while a warning and an order update waited."""
    before = site_with()
    before.read("destinations", "pause", "backend", "--reason", "to be renamed")
    before.save("WD-1")
    before.deliver(bodies.warning(1), bodies.funds("WD-1"))
    new = {"kind": "http", "url": before.backend.url, "secrets": [WEBHOOK_SECRET], "types": ["liquidation.warning"]}
    site = site_with(before.database_url, backend=None, new=new)
    site.receiver = before.backend
    return site


def test_a_paused_destination_keeps_its_messages_and_opens_no_case(site_with):
    site = site_with()
    site.read("destinations", "pause", "backend", *WHY)
    site.deliver(bodies.warning(1))
    site.pass_time(3600)
    site.work()
    (listed,) = site.read("destinations", "list")["items"]
    assert (listed["health"], listed["pending"], site.backend.requests, site.cases()) == ("paused", 1, [], [])
    site.read("destinations", "resume", "backend", *WHY)
    site.work()
    assert (len(site.backend.messages()), actions(site)) == (1, ["pause destination", "resume destination"])


def test_messages_of_a_removed_destination_wait_under_one_case_until_moved_or_discarded(renamed):
    site = renamed
    watch(site)
    assert site.cases() == []
    site.pass_time(31)
    watch(site)
    watch(site)
    (case,) = site.cases()
    assert "backend is no longer in the settings. Messages waiting for it: 2." in case["detail"]
    assert [each["health"] for each in site.read("destinations", "list")["items"]] == ["removed", "ok"]
    assert site.read("destinations", "move", "backend", "new", *WHY) == {"moved": 1, "left": 1}
    site.work()
    assert ([each["type"] for each in site.receiver.messages()], site.cases()) == (["liquidation.warning"], [case])
    assert site.read("destinations", "discard", "backend", "--yes", *WHY) == {"discarded": 1}
    assert (site.states("backend"), site.cases()) == (["failed"], [])
    assert actions(site) == ["move messages", "discard messages"]
    assert site.read("messages", "replay", "--yes", *WHY) == {"replayed": 0}


def test_putting_a_destination_back_closes_the_case(renamed, site_with):
    renamed.pass_time(31)
    watch(renamed)
    assert renamed.case_kinds() == ["destination_down"]
    watch(site_with(renamed.database_url))
    assert renamed.cases() == []


def test_messages_are_listed_by_each_filter_and_shown_with_their_body(site_with):
    site = site_with()
    site.save("WD-1")
    site.deliver(bodies.funds("WD-1"))
    site.backend.status = 503
    site.deliver(bodies.warning(1, agentUserId="[red]user"))

    def listed(*filters):
        return [each["type"] for each in site.read("messages", "list", *filters)["items"]]

    assert listed() == listed("--destination", "backend") == ["liquidation.warning", "order.updated"]
    assert listed("--state", "pending") == listed("--type", "liquidation.warning") == ["liquidation.warning"]
    assert listed("--order", "WD-1") == listed("--state", "delivered") == ["order.updated"]
    assert listed("--env", "simulated") == []
    assert "[red]user" in site.command("messages", "list").output
    sent = site.backend.requests[-1]
    shown = site.read("messages", "show", sent.headers["webhook-id"])
    assert (shown["body"], shown["last_error"]) == (json.loads(sent.body), "HTTP 503")
    for words, refusal in {
        ("messages", "replay", shown["id"], *WHY): "still pending",
        ("messages", "show", "9" * 30): "has no message",
        ("messages", "show", shown["id"], "--env", "simulated"): "has no message",
        ("destinations", "pause", "bakcend", *WHY): "it has: backend",
        ("destinations", "move", "bakcend", "backend", *WHY): "it has: backend",
        ("destinations", "pause", "backend", "--reason", " "): "give a reason",
    }.items():
        assert refusal in str(site.command(*words).exception)


def test_a_test_message_cannot_be_taken_for_an_order_and_its_failure_is_the_exit_code(site_with):
    site = site_with()
    assert site.read("destinations", "test", "backend")["delivered"]
    assert [each["type"] for each in site.backend.messages()] == ["destination.test"]
    site.backend.status = 401
    result = site.command("destinations", "test", "backend")
    assert (result.exit_code, result.output) == (1, "backend failed: HTTP 401\n")
