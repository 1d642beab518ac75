"""What goes wrong with forms in a real browser: double clicks, time that passes, and other tabs."""

import threading

import psycopg

from tests.harness import bodies
from tests.harness.scenes import failed_messages


def double_click(tab):
    """Submits twice, the second time while the first is still at work, as an impatient hand does."""
    posts = []
    tab.page.on("request", lambda request: request.method == "POST" and posts.append(request))
    tab.page.get_by_label("Reason").fill("a reason")
    with psycopg.connect(tab.site.database_url) as gate:
        gate.execute("LOCK tallyhook.actions IN SHARE MODE")
        opening = threading.Timer(0.8, gate.commit)
        opening.start()
        tab.page.locator("button.primary").evaluate("it => { it.click(); setTimeout(() => it.click(), 200) }")
        opening.join()
    tab.page.locator("main [role=status], main [role=alert]").wait_for()
    assert len(posts) == 2
    return tab.read()


def test_a_double_click_shows_the_first_clicks_result(site, tab):
    site.save("WD-1")
    page = double_click(tab.open("order/settle?no=WD-1&status=SUCCESS"))
    assert "WD-1 went from PENDING to SUCCESS: available 25.5" in page
    assert site.balance() == ("25.5", "0")


def test_a_double_click_on_a_bulk_retry_shows_the_first_clicks_count(site, tab):
    site.deliver(*(bodies.warning(number, event="bonus.paid") for number in range(3)))
    assert "Queued again: 3." in double_click(tab.open("retry").press("Retry"))


def test_a_replay_sends_the_eight_that_were_shown(site, tab):
    failed_messages(site, *range(8))
    assert "Replay: failed messages Count 8" in tab.open("messages").press("Replay…").read()
    failed_messages(site, *range(8, 12))
    assert "Queued again: 8." in tab.confirm().read()
    site.work()
    assert sorted(int(each["data"]["notification_id"]) for each in site.backend.messages()[12:]) == list(range(8))


def test_a_settle_of_an_order_that_has_changed_leads_to_the_order_as_it_is_now(site, tab):
    site.save("WD-1")
    tab.open("order?no=WD-1").page.get_by_label("Result").select_option("FAILED")
    tab.press("Settle…")
    site.deliver(bodies.funds("WD-1"))
    assert "changed since it was shown" in tab.confirm().read()
    assert "Order WD-1 SUCCESS" in tab.press("See the order as it is now").read()


def test_after_a_lapsed_login_the_same_page_says_that_nothing_was_done(site, tab):
    site.save("WD-1")
    tab.open("order/settle?no=WD-1&status=SUCCESS")
    site.sql("UPDATE tallyhook.sessions SET expires_at = now()")
    page = tab.confirm().log_in().read()
    assert "nothing was done" in page
    assert "WD-1 goes from PENDING to SUCCESS" in page
    assert site.order("WD-1")["status"] == "PENDING"
    assert "WD-1 went from PENDING to SUCCESS" in tab.confirm().read()


def test_a_tab_from_an_earlier_login_can_log_out(site, tab):
    earlier = tab.beside().open()
    tab.press("Log out").log_in()
    assert "Log in" in earlier.press("Log out").read()
    assert "Log in" in tab.open().read()
    assert site.sql("SELECT * FROM tallyhook.sessions") == []
