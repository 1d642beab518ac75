"""Admitting, retrying and dismissing."""

from datetime import UTC, datetime, timedelta

from tallyhook.operations.actions.retry import RetryCases
from tallyhook_shared.audits import store as audit_store
from tallyhook_workers.lanes import audits, inbox, orders, refusals
from tests.harness import bodies
from tests.harness.site import PRODUCTION
from tests.operations.scenes import send_late


def states(site):
    return {each["order_no"]: each["state"] for each in site.get("/notifications")["items"]}


def give_up(site, monkeypatch, *places):
    """Works with these functions broken until every item that needs them has become a case."""
    with monkeypatch.context() as patch:
        for module, name in places:
            patch.setattr(module, name, lambda *_: 1 / 0)
        for _ in range(5):
            site.pass_time(31)
            site.work("funds", "warnings", "platform")


def test_a_stale_callback_is_admitted_once_after_showing_its_money(site, cli):
    site.save("WD-1")
    send_late(site, bodies.funds("WD-1"))
    case = cli.case("refused_delivery")

    assert "Available goes from 0 to 25.5" in cli.act("cases", "admit", case, "--yes")
    site.work()

    assert (site.balance(), site.cases()) == (("25.5", "0"), [])
    assert "is closed" in cli.refusal("cases", "admit", case, "--yes")
    assert site.send(bodies.funds("WD-1")).json()["result"] == "DUPLICATE"


def test_admitting_skips_no_check_but_the_clock(site, cli):
    site.deliver(bodies.funds("WD-1"))
    for body, why in [
        (bodies.funds("WD-1", amount="99"), "the first body stands"),
        (bodies.funds("WD-2", agentCode="OTHER"), "another merchant"),
        (bodies.funds("WD-3", environment="STAGING"), "not enabled"),
        (bodies.funds("WD-4", orderId=...), "orderId"),
        (b"[]", "cannot be admitted"),
    ]:
        send_late(site, body)
        assert why in cli.refusal("cases", "admit", site.cases()[0]["id"], "--yes")
    assert len(states(site)) == 1


def test_a_callback_is_admitted_only_into_the_environment_it_names(new_site, site, cli):
    cli.site = before = new_site(database_url=site.database_url, shop={"simulated": None})
    assert before.send(bodies.funds("WD-1", environment="SIMULATED")).status_code == 403
    before.work()
    case = cli.case("refused_delivery")
    assert "simulated environment, which is not enabled" in cli.refusal("cases", "admit", case, "--yes")

    cli.site = site
    site.save("WD-1", env="simulated")
    cli.act("cases", "admit", case, "--yes")
    site.work()

    assert (site.balance(env="simulated"), site.balance()) == (("25.5", "0"), ("0", "0"))


def test_a_dismissed_case_stays_shut_and_its_callback_is_given_up(site, cli):
    site.save("WD-1")
    site.save("WD-2")
    site.deliver(bodies.funds("WD-1", amount="30"), bodies.funds("WD-2", amount="30"))
    site.send(bodies.funds("WD-2", amount="31"))
    site.work()
    mismatch = next(case["id"] for case in site.cases() if case["order_no"] == "WD-1")

    cli.act("cases", "dismiss", mismatch)
    cli.act("cases", "dismiss", cli.case("conflict"))
    assert states(site) == {"WD-1": "failed", "WD-2": "parked"}
    site.sql("INSERT INTO tallyhook.tasks (subject, kind, lane, agent_code, environment) "
             "SELECT id, 'refusal', 'funds', agent_code, environment FROM tallyhook.refusals")  # fmt: skip
    site.work()
    assert site.case_kinds() == ["mismatch"]

    cli.act("notifications", "retry", "--state", "failed", "--yes")
    site.work()
    assert (states(site)["WD-1"], site.case_kinds()) == ("parked", ["mismatch", "mismatch"])


def test_a_case_offers_only_what_fits(site, cli):
    site.deliver(bodies.funds("ghost"), bodies.funds("odd", event="transfer.new"))
    site.send(b"not json")
    site.pass_time(601)
    site.work()

    offered = {case["kind"]: cli.json("cases", "show", case["id"])["actions"] for case in site.cases()}

    assert offered == {
        "unknown_order": ["dismiss"],
        "unknown_event": ["retry", "dismiss"],
        "invalid_payload": ["dismiss"],
    }
    ghost = cli.case("unknown_order")
    assert "may have moved money that the wallet does not show" in cli("cases", "show", ghost)
    assert "does not fit" in cli.refusal("cases", "settle", ghost, "--as", "SUCCESS", "--yes")
    assert "production environment" in cli.refusal("cases", "dismiss", ghost, "--env", "simulated")
    assert "no case" in cli.refusal("cases", "dismiss", 10**30)
    cli.act("cases", "dismiss", ghost)
    assert states(site)["ghost"] == "failed"


def test_work_of_each_kind_that_was_given_up_is_retried_in_bulk_after_a_count(site, cli, monkeypatch):
    site.save("WD-1")
    site.send(bodies.funds("WD-1"))
    site.send(bodies.warning(1))
    site.send(b"not json")
    with site.database.transaction() as connection:
        audit_store.start(
            connection, PRODUCTION, datetime.now(UTC) - timedelta(days=2), datetime.now(UTC) - timedelta(days=1)
        )
    broken = (inbox, "read_received"), (refusals, "read_refusals"), (orders, "prepare"), (audits, "prepare")
    give_up(site, monkeypatch, *broken)
    assert site.case_kinds() == ["task_failed"] * 5
    declined = cli.invoke("cases", "retry", "--kind", "task_failed", "--reason", "r", input="n\n")
    assert "cases to retry: 5" in declined.output
    monkeypatch.setattr(RetryCases, "bulk", RetryCases.bulk._replace(batch=3))

    assert "Queued again: 5" in cli.act("cases", "retry", "--kind", "task_failed", "--yes")

    assert site.sql("SELECT kind, lane FROM tallyhook.tasks WHERE kind <> 'message' ORDER BY 1, 2") == [
        ("audit", "platform"),
        ("notification", "funds"),
        ("notification", "warnings"),
        ("order", "platform"),
        ("refusal", "funds"),
    ]
    site.work()
    assert (site.balance(), site.case_kinds()) == (("25.5", "0"), ["invalid_payload"])
    assert site.sql("SELECT count(*) FROM tallyhook.actions") == [(5,)]


def test_one_notification_is_retried_with_a_preview_and_never_once_processed(site, cli, monkeypatch):
    site.save("WD-1")
    site.send(bodies.funds("WD-1"))
    give_up(site, monkeypatch, (inbox, "read_received"))
    (key,) = [each["key"] for each in site.get("/notifications")["items"]]

    assert "Available goes from 0 to 25.5" in cli.act("notifications", "retry", key, "--yes")
    site.work()

    assert (site.balance(), site.cases()) == (("25.5", "0"), [])
    assert "is processed" in cli.refusal("notifications", "retry", key, "--yes")


def test_messages_that_were_given_up_are_replayed_from_their_case(site, cli):
    site.backend.status = 500
    site.deliver(bodies.warning(1))
    site.pass_time(3 * 86400 + 60)
    site.work()
    case = cli.case("task_failed")

    assert "again, with the same ids: 1" in cli.act("cases", "retry", case, "--yes")

    assert "task_failed" not in site.case_kinds()
    assert site.sql("SELECT state FROM tallyhook.messages") == [("pending",)]
