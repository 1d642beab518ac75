"""Pausing, cancelling, unconfirmed results and the limit on settles, as the console shows them."""

import html
import re

from tests.harness import bodies
from tests.harness.console import HOME, words
from tests.harness.scenes import SCENES, lost_orders, unsent_orders


def test_a_pause_shows_on_every_page_and_resuming_first_shows_what_it_would_send(site, operator):
    operator.submit(operator.page("sending"), "/pause", reason="a bug in the backend")
    unsent_orders(site, 3)
    site.work()
    assert site.platform.calls(endpoint="transfer") == []
    pages = [each for each in operator.crawl(HOME).values() if "html" in each.headers["content-type"]]
    for page in (*pages, operator.get(f"{HOME}nowhere")):
        assert re.search("paused (by oncall (since|at)|elsewhere: PRODUCTION shop by oncall)", words(page)), page.url

    assert "Cancel…" in words(operator.page("order", no="DP-0"))
    shown = operator.page("order/cancel", no="DP-0")
    assert "Available 9970 +10 9980 Held 30 -10 20" in words(shown)
    operator.submit(shown, "/cancel", reason="a duplicate")
    shown = operator.page("sending")
    assert "Orders that resuming sends: 2, for 20 USDT." in words(shown)
    assert "is paused" not in words(operator.submit(shown, "/resume", reason="the rest are right"))
    site.work()
    assert len(site.platform.calls(endpoint="transfer")) == 2


def test_an_old_page_cannot_lift_a_later_pause(site, operator):
    old = SCENES["sending/resume"](site, operator).page
    resumed = operator.submit(operator.page("sending"), "/resume", reason="it is fixed")
    operator.submit(resumed, "/pause", reason="it is not")
    refused = operator.submit(old, "/resume", reason="a reason")
    assert (refused.status_code, "Sending is paused by oncall" in words(refused)) == (409, True)


def test_an_order_that_does_not_qualify_is_offered_nothing_and_refused_with_the_reason(site, operator):
    lost_orders(site, 1)
    page = words(operator.page("order", no="DP-0"))
    assert ("Resend…" in page, "Cancel…" in page) == (True, False)
    why = "a send may have reached the platform"
    assert why in words(operator.get(f"{HOME}order/cancel?no=DP-0"))
    page = words(operator.page("bulk/confirm", action="cancel"))
    assert "Nothing qualifies. Left out: 1" in page
    assert f"{why} DP-0" in page


def test_a_bulk_action_on_orders_is_narrowed_by_user_and_time(site, operator):
    unsent_orders(site, 2)
    site.save("WD-1", user_id="another", submit=True)
    site.save("WD-ALL", amount=None, user_id="another", submit=True)
    for filters, shown in (
        ({"user": "user-1"}, "Count 2 Sum 20 USDT Each"),
        ({"user": "another"}, "Count 2 Sum 25.5 USDT plus 1 of unknown amount"),
        ({"until": "2020-01-01T00:00"}, "Count 0"),
    ):
        assert shown in words(operator.page("bulk/confirm", action="cancel", **filters))


def test_unconfirmed_and_disputed_results_show_on_the_overview_the_list_and_the_order(site, operator):
    for order_no in ("WD-1", "WD-2", "WD-3"):
        site.save(order_no)
    site.deliver(bodies.funds("WD-3"))
    for order_no, status in (("WD-1", "FAILED"), ("WD-2", "SUCCESS")):  # the platform has neither
        operator.submit(operator.page("order/settle", no=order_no, status=status), "/settle", reason="a ticket")
    site.work()
    assert "Unconfirmed results 1 and 1 disputed" in words(operator.page(""))
    listed = re.findall(r"WD-\d \w+ \w+", words(operator.page("orders", unconfirmed=1)))
    assert listed == ["WD-2 SUCCESS disputed", "WD-1 FAILED unconfirmed"]
    assert "No query has confirmed this result, which an operator decided" in words(operator.page("order", no="WD-1"))
    assert "says otherwise than the books" in words(operator.page("order", no="WD-2"))
    assert "confirmed" not in words(operator.page("order", no="WD-3"))


def test_an_order_shows_the_token_that_saved_it(site, operator):
    site.save("WD-1")
    assert "Saved by token api_tokens" in words(operator.page("order", no="WD-1"))


def test_a_large_settle_cannot_go_round_its_proposal(site, operator):
    for path, direct in (("bulk/propose", "bulk/confirm"), ("case/propose", "case/settle")):
        page = SCENES[path](site, operator).page
        fields = dict(re.findall(r'type="hidden" name="(\w+)" value="(\w+)"', page.text), reason="a shortcut")
        assert "above approve_above" in words(operator.post(HOME + direct, data=fields))
    page = operator.page("order/settle", no="WD-1", status="SUCCESS")
    fields = dict(re.findall(r'type="hidden" name="(\w+)" value="([\w-]+)"', page.text), reason="a shortcut")
    assert "above approve_above" in words(operator.post(f"{HOME}order/settle", data=fields))
    assert site.balance() == ("8800", "1200")


def test_an_approved_bulk_settle_that_was_interrupted_can_be_finished_from_its_proposal(site, operator, monkeypatch):
    page = SCENES["proposal/approve bulk"](site, operator).page
    with monkeypatch.context() as patch:
        patch.setattr("tallyhook.console.routing.WORK_SECONDS", 0)
        assert operator.submit(page, "/approve", reason="checked").status_code == 202
    finished = operator.submit(operator.get(page.url), "bulk/confirm", reason="the rest")
    assert "Settled as FAILED: 3." in words(finished)
    assert site.balance() == ("10000", "0")


def test_a_flood_is_cancelled_in_parts_after_the_pause_is_offered(site, operator, monkeypatch):
    monkeypatch.setattr("tallyhook.console.pages.bulk.MOST_ITEMS", 2)
    for order_no in ("theirs-1", "theirs-2"):  # a whole part that does not qualify is no dead end either
        site.save(order_no)
    unsent_orders(site, 5)
    assert 'type="datetime-local" step="1"' in operator.page("bulk").text
    assert "Sending is still on" in words(shown := operator.page("bulk/confirm", action="cancel"))
    assert f'<a href="{HOME}sending">Pause sending first' in shown.text
    operator.submit(operator.page("sending"), "/pause", reason="a flood")

    page = operator.page("bulk/confirm", action="cancel")
    assert ("Sending is still on" in words(page), "Nothing qualifies" in words(page)) == (False, True)
    page = operator.get(html.unescape(re.search(r'href="([^"]*)">go on to it', page.text)[1]))
    for count in (2, 2, 1):
        assert f"Count {count}" in words(page)
        page = operator.submit(page, "bulk/confirm", reason="a flood")
        assert f"Cancelled: {count}." in words(page)

    assert (page.url.path, site.balance()) == (f"{HOME}orders", ("10000", "0"))
