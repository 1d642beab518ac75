import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import uvloop
from pydantic import ValidationError

from tallyhook import Message
from tallyhook_shared.cases.store import open_cases
from tallyhook_shared.domain.cases import NewCase
from tallyhook_shared.outbox.alert_throttling import MOST_ALERTS
from tallyhook_shared.outbox.contacts import save_contact
from tallyhook_shared.settings.destinations import AppriseDestination
from tallyhook_workers.destinations.apprise import AppriseSender
from tallyhook_workers.destinations.trial import _send
from tallyhook_workers.passes import Worker
from tests.harness import bodies
from tests.harness.servers import Backend
from tests.harness.site import PRODUCTION


def health(site, name):
    return next(each["health"] for each in site.read("destinations", "list")["items"] if each["name"] == name)


def test_two_warnings_of_one_episode_give_two_reminders_and_a_repeated_one_gives_one(site_with, mailbox):
    site = site_with(mail=mailbox.destination())
    site.save_contact(email="trader@example.com")
    first, second = bodies.warning(1), bodies.warning(2)
    site.deliver(first, second, first)
    site.deliver(second)
    assert mailbox.recipients == ["trader@example.com"] * 2
    assert mailbox.mails[0]["subject"] == "Liquidation warning: your cross-margin account, risk 23.5%"


def test_traders_get_neither_cases_nor_order_updates_by_accident(site_with, mailbox):
    site = site_with(mail=mailbox.destination(), orders=mailbox.destination(types=["order.updated"]))
    site.save_contact(email="trader@example.com")
    site.save("WD-1")
    site.deliver(bodies.funds("WD-1", amount="1", orderId=1), bodies.funds("WD-1"))
    assert (site.case_kinds(), site.states("mail")) == (["mismatch"], [])
    assert [mail["subject"] for mail in mailbox.mails] == ["Transfer WD-1: completed"]
    with pytest.raises(ValidationError, match="needs a destination of its own"):
        AppriseDestination(**mailbox.destination(types=["case.opened"]))


def test_a_missing_or_unusable_contact_is_shown_and_not_retried_until_replayed(site_with, mailbox):
    site = site_with(mail=mailbox.destination(), backend=None)
    mailbox.refusals["gone@example.com"] = "550 5.1.1 No such user"
    site.save_contact("two", email="a@example.com,b@example.com")
    site.save_contact("phone", phone="+15551234567")
    site.save_contact("gone", email="gone@example.com")
    site.deliver(*(bodies.warning(n, agentUserId=user) for n, user in enumerate(("nobody", "two", "phone", "gone"), 1)))
    missed = site.read("messages", "list", "--state", "no_contact")["items"]
    assert {each["user_id"]: each["last_error"] for each in missed} == {
        "nobody": "the user has no contact",
        "two": "the contact's email is not exactly one recipient",
        "phone": "the contact has no email",
        "gone": "the mail server does not know the address (SMTP 550)",
    }
    assert (mailbox.mails, site.sql("SELECT * FROM tallyhook.tasks")) == ([], [])
    assert site.read("destinations", "list")["items"][0]["no_contact"] == 4
    site.save_contact("nobody", email="found@example.com")
    site.read("messages", "replay", "--state", "no_contact", "--reason", "contacts saved", "--yes")
    site.work()
    assert mailbox.recipients == ["found@example.com"]


def test_fields_add_no_header_recipient_or_markup_to_a_mail(site_with, mailbox):
    site = site_with(mail=mailbox.destination(to="{{ contact.email }}&format=html"))
    site.save_contact(email="trader@example.com")
    symbol = '<a href="x">{{ 7 * 7 }}</a>\r\nBcc: other@example.com'
    site.deliver(bodies.warning(1, object={"type": "ISOLATED", "symbol": symbol, "side": "LONG"}))
    (mail,) = mailbox.mails
    html = mail.get_body(("html",)).get_content()
    assert (mail.recipients, mail["bcc"]) == (["trader@example.com"], None)
    assert "&lt;a" in html
    assert "<a" not in html + mail["subject"]
    assert "{{ 7 * 7 }}" in mail.text.replace("\xa0", " ")


def test_one_refused_recipient_does_not_make_a_destination_look_down_but_many_do(site_with):
    with Backend() as chat:
        url = chat.url.replace("http", "json") + "/{{ contact.chat }}"
        site = site_with(chat={"kind": "apprise", "url": url}, backend=None)
        with site.database.transaction() as connection:
            for number in range(6):
                save_contact(connection, PRODUCTION, f"user-{number}", {"chat": f"chat{number}"})
        chat.status = 403
        site.deliver(*(bodies.warning(number) for number in range(1, 7)))
        for _ in range(2):
            site.pass_time(70)
            site.work()
        assert len(chat.requests) == 18
        assert (health(site, "chat"), site.cases()) == ("ok", [])
        site.deliver(*(bodies.warning(10 + number, agentUserId=f"user-{number}") for number in range(6)))
        site.pass_time(70)
        site.work()
        assert site.case_kinds() == ["destination_down"]


def test_users_without_a_contact_do_not_use_up_the_probes_of_a_destination_that_is_back(site_with, mailbox):
    site = site_with(mail=mailbox.destination(), backend=None)
    site.save_contact(email="trader@example.com")
    mailbox.refusals["trader@example.com"] = "554 5.7.1 Relay access denied"
    site.deliver(bodies.warning(1))
    site.pass_time(70)
    site.work()
    assert site.case_kinds() == ["destination_down"]
    mailbox.refusals.clear()
    site.pass_time(20)
    site.deliver(*(bodies.warning(number, agentUserId="nobody") for number in (2, 3, 4)))
    assert (site.states("mail"), site.cases()) == (["delivered"] + ["no_contact"] * 3, [])


def test_a_service_that_hangs_costs_a_bounded_time_and_a_bounded_number_of_threads(monkeypatch):
    monkeypatch.setattr("tallyhook_workers.destinations.apprise.CALL_SECONDS", 0.05)
    with Backend() as chat:
        chat.status = None
        url = chat.url.replace("http", "json") + "?rto=60"
        sender = AppriseSender(AppriseDestination(kind="apprise", url=url, concurrency=1))
        errors = [uvloop.run(_send(sender, Message.sample("case.opened"), {})).error for _ in range(5)]
        assert errors == ["no answer within 0.05 s"] * 2 + ["no answer: earlier sends still hang"] * 3
        assert sum("_notify" in thread.name for thread in threading.enumerate()) == 2


@pytest.mark.parametrize("rest", ["mailto://{}?from=a@example.com&to=", "json://{}/SECRET-TOKEN?:to="])
def test_a_service_that_cannot_be_reached_is_the_destinations_fault_and_its_url_is_not_logged(site_with, caplog, rest):
    with socket.socket() as not_listening:
        not_listening.bind(("127.0.0.1", 0))
        url = rest.format(f"127.0.0.1:{not_listening.getsockname()[1]}") + "{{ contact.email }}"
        site = site_with(mail={"kind": "apprise", "url": url}, backend=None)
        site.save_contact(email="trader@example.com")
        site.deliver(bodies.warning(1))
        site.pass_time(70)
        site.work()
    (case,) = site.cases()
    assert "no connection" in case["detail"]
    assert not any(word in case["detail"] + caplog.text for word in ("SECRET", "trader@"))


def test_a_storm_of_cases_gives_a_bounded_number_of_alerts_and_then_a_count(site_with, mailbox):
    site = site_with(ops=mailbox.destination("ops@example.com", types=["case.opened"], workers=2), backend=None)

    def storm(numbers):
        with site.database.transaction() as connection:
            open_cases(connection, site.settings, [NewCase(PRODUCTION, "mismatch", n, "It differs.") for n in numbers])
        with ThreadPoolExecutor() as pool, closing(Worker(site.settings)) as other:
            list(pool.map(lambda worker: worker.run_due(("messages",)), (site.worker, other)))

    storm(range(60))
    alerts = len(mailbox.mails)
    assert 0 < alerts <= MOST_ALERTS
    assert site.states("ops").count("summarised") == 60 - alerts
    site.pass_time(31)
    site.work()
    assert [mail["subject"] for mail in mailbox.mails[alerts:]] == [
        f"Tallyhook: {60 - alerts} more cases (SHOP01, production)"
    ]
    storm(range(60, 90))
    site.pass_time(31)
    site.work()
    assert len(mailbox.mails) <= MOST_ALERTS + 1
    site.pass_time(600)
    site.work()
    storm([90])
    assert "more cases" in mailbox.mails[-2]["subject"]
    assert mailbox.mails[-1]["subject"] == "Tallyhook case 91: mismatch (SHOP01, production)"


def test_a_test_reminder_says_that_it_is_one(site_with, mailbox):
    site = site_with(mail=mailbox.destination())
    site.save_contact(email="trader@example.com")
    assert "--contact email=" in str(site.command("destinations", "test", "mail").exception)
    site.read("destinations", "test", "mail", "--user", "user-1")
    site.read("destinations", "test", "mail", "--contact", "email=me@example.com")
    assert mailbox.recipients == ["me@example.com", "trader@example.com"]
    assert mailbox.mails[0]["subject"].startswith("[Test] ")


@pytest.mark.parametrize(
    "url",
    [
        "tgram://123456789:abcdefg_hijklmnop/1",
        "tgram://123456789:abcdefg_hijklmnop/1?format=markdown",
        "slack://xoxb-1234-1234-abc124/general",
        f"discord://{'1' * 24}/{'t' * 64}",
        f"discord://{'1' * 24}/{'t' * 64}?format=markdown",
    ],
)
def test_fields_stay_text_in_the_format_of_each_chat(url, monkeypatch):
    """The service's own `send` is replaced, so nothing leaves the process."""
    sender, sent = AppriseSender(AppriseDestination(kind="apprise", url=url)), []
    service = sender.address.service_for({})
    monkeypatch.setattr(sender.address, "service_for", lambda contact: service)
    monkeypatch.setattr(service, "_timed_send", lambda **call: not sent.append(call))
    message = Message.sample("case.opened", detail="<b>bold</b> [link](target) <!channel>")
    assert uvloop.run(_send(sender, message, {})).state == "delivered"
    (call,) = sent
    is_markdown = call["body_format"] == "markdown" or url.startswith("discord")
    assert "bold" in call["body"]
    assert not any(markup in call["body"] for markup in ([" [link]("] if is_markdown else ["<b>bold", "<!channel"]))
