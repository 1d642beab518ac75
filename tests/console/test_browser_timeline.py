"""What a timeline and a case say, in a real browser."""

from datetime import datetime

import pytest

from tallyhook.operations.actions.engine.case_kinds import KINDS
from tests.harness import bodies
from tests.harness.console import command
from tests.harness.scenes import dead_order


def event(tab, text):
    """The time and the words of the one event that has this text."""
    line = " ".join(tab.page.locator(".timeline li", has_text=text).inner_text().split())
    return datetime.fromisoformat(line[:19]), line[20:]


def test_a_late_message_shows_when_it_was_queued_and_when_it_was_delivered(site, tab):
    site.backend.status = 503
    site.save("WD-1")
    site.deliver(bodies.funds("WD-1"))
    assert "It is still waiting; attempts: 1, last error: HTTP 503" in tab.open("order?no=WD-1").read()
    assert "delivered" not in tab.read()
    site.backend.status = 200
    site.pass_time(7200)
    site.work()
    tab.open("order?no=WD-1")
    waited = event(tab, "backend: delivered")[0] - event(tab, "backend: queued")[0]
    assert waited.total_seconds() == pytest.approx(7200, abs=30)

    tab.open("replay?state=delivered&order=WD-1").confirm().open("order?no=WD-1")
    assert "by: oncall" in event(tab, "backend: queued again")[1]


def test_a_callback_is_named_with_the_status_that_it_carries(site, tab):
    site.save("WD-1")
    site.deliver(bodies.funds("WD-1", "FAILED"))
    assert "Received: transfer.completed, saying FAILED" in tab.open("order?no=WD-1").read()


def test_an_imported_order_says_that_it_was_imported_when_and_by_whom(site, tab, tmp_path):
    file = tmp_path / "orders.csv"
    file.write_text("order_no,user_id,direction,amount,status,made\nOLD-1,user-1,OUT,5,SUCCESS,2024-03-01T08:00:00Z\n")
    command(site, "orders", "import", file, "--env", "production", "--created-at", "made")
    assert "Saved:" not in tab.open("order?no=OLD-1").read()
    at, said = event(tab, "Imported as SUCCESS: OUT 5 USDT")
    assert (at.year > 2024, "It began at 2024-03-01 08:00:00 UTC" in said, "by: dana" in said) == (True, True, True)


def test_an_operators_change_names_the_operator_on_its_ledger_entry_too(site, tab):
    site.save("WD-1")
    site.save("WD-2")
    site.deliver(bodies.funds("WD-2"))
    tab.open("order/settle?no=WD-1&status=SUCCESS").confirm("the platform's ticket")
    assert "reason: the platform's ticket" in event(tab, "oncall: settle")[1]
    assert "by: oncall" in event(tab, "Ledger,")[1]
    statement = tab.press("user-1").read().partition("Statement")[2]
    assert ("WD-1 transfer by oncall" in statement, statement.count(" by ")) == (True, 1)


def test_every_kind_of_case_says_what_it_means_for_the_money_and_what_to_do(site, tab):
    id = dead_order(site)["id"]
    for kind, row in KINDS.items():
        site.sql("UPDATE tallyhook.cases SET kind = %s", kind)
        said = f"Money at risk? {row.money} Next step {row.advice} It closes {row.closes}"
        assert tab.open(f"case?id={id}").read(".advice") == said.replace("`", "")


def test_a_difference_that_cannot_be_seen_is_marked_and_spelled_out(site, tab):
    for number, (reported, marks, said) in enumerate(
        (
            ("user-1 ", 1, "character 7 is missing in the first value, and U+0020 SPACE in the second"),
            ("us\u0435r-1", 0, "U+0065 LATIN SMALL LETTER E in the first value, and U+0435 CYRILLIC SMALL LETTER IE"),
        )
    ):
        site.save(f"WD-{number}")
        site.deliver(bodies.funds(f"WD-{number}", agentUserId=reported))
        id = site.cases()[0]["id"]
        assert said in tab.open(f"case?id={id}").read()
        assert tab.page.locator(".differences .space:visible").count() == marks
        assert said in command(site, "cases", "show", id)
