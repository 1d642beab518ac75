import csv
import io
import json

import pytest

from tallyhook_shared.errors import Refused
from tests.harness import bodies

NOVEMBER = ("--from", "2026-11-01", "--to", "2026-11-30")


def booked_at(site, *times):
    """Dates the entries, oldest first."""
    for id, time in enumerate(times, 1):
        update = f"UPDATE tallyhook.entries SET created_at = '{time}' WHERE id = {id}"
        site.sql(f"SET session_replication_role = replica; {update}")


@pytest.fixture
def site(site):
    site.fund("100")
    site.save("in-1", "IN", "40")
    site.save("out-1")
    site.deliver(bodies.funds("out-1"))
    site.fund("0.00000001", user="user-2")
    site.fund("1000")
    site.fund("7", env="simulated")
    first, last = "2026-11-01 00:00Z", "2026-11-30 23:59:59.999Z"
    booked_at(site, "2026-10-31 23:59:59.999Z", first, first, last, "2026-12-01 00:00Z", first)
    return site


def lines(result, *columns):
    return [tuple(item[column] for column in columns) for item in json.loads(result.stdout)["items"]]


def test_a_report_leads_from_the_opening_balance_through_whole_days_to_the_closing_one(site, tallyhook):
    result = tallyhook(site, "ledger", "report", *NOVEMBER, "--json")

    assert lines(result, "line", "entries", "available", "held", "total") == [
        ("opening", None, "100", "0", "100"),
        ("adjustment", 1, "0.00000001", "0", "0.00000001"),
        ("hold", 1, "-40", "40", "0"),
        ("transfer", 1, "25.5", "0", "25.5"),
        ("closing", None, "85.50000001", "40", "125.50000001"),
    ]
    assert "125.50000001" in tallyhook(site, "ledger", "report", *NOVEMBER).stdout


def test_days_begin_in_the_given_time_zone(site, tallyhook):
    result = tallyhook(site, "ledger", "report", *NOVEMBER, "--timezone", "Asia/Singapore", "--json")

    totals = dict(lines(result, "line", "total"))
    assert (totals["opening"], totals["closing"]) == ("0", "125.5")


def test_users_and_currencies_are_kept_apart_and_never_rounded(site, tallyhook):
    large = "99999999999999999999.000000000000000001"
    for reference in ("a", "b"):
        adjustment = {"user_id": "user-2", "currency": "USDC", "amount": large, "reason": "a deposit"}
        site.post("/adjustments", {"reference": reference, **adjustment})
    ever = ("ledger", "report", "--from", "2000-01-01", "--to", "9999-12-31", "--json")

    everyone = lines(tallyhook(site, *ever, "--by-user"), "line", "user_id", "currency", "total")

    assert [line[1:] for line in everyone if line[0] == "closing"] == [
        ("user-1", "USDT", "1125.5"),
        ("user-2", "USDC", "199999999999999999998.000000000000000002"),
        ("user-2", "USDT", "0.00000001"),
    ]
    assert set(lines(tallyhook(site, *ever, "--user", "user-2"), "user_id")) == {("user-2",)}


def test_in_csv_a_user_id_cannot_become_a_formula_and_a_negative_amount_stays_a_number(site, tallyhook):
    users = ["=1+1", "+1", "-1", "@SUM(A1)", " =1+1", '",=1', "\uff1d1"]
    site.know(" =1+1")
    for user in (*users, "a;=1"):
        site.fund("1", user=user)

    output = tallyhook(site, "ledger", "report", "--from", "2000-01-01", "--to", "2999-01-01", "--by-user", "--csv")

    rows = list(csv.DictReader(io.StringIO(output.stdout)))
    assert {row["user_id"] for row in rows} == {"user-1", "user-2", "a;=1", *(f"'{user}" for user in users)}
    assert [row["available"] for row in rows if row["line"] == "hold"] == ["-40"]
    assert {(row["environment"], row["start"]) for row in rows} == {("production", "2000-01-01T00:00:00+00:00")}
    assert '\n"a;=1",' in output.stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("--from", "2026-12-02", "--to", "2026-12-01"), "before it starts"),
        (("--timezone", "Asia"), "--timezone must be"),
        (("--csv", "--json"), "choose one"),
    ],
)
def test_a_mistake_in_the_arguments_is_named(new_site, tallyhook, arguments, message):
    with pytest.raises(Refused, match=message):
        tallyhook(new_site(), "ledger", "report", *arguments)


def test_a_statement_shows_the_balances_and_pages_through_one_users_entries(site, tallyhook):
    shown = json.loads(tallyhook(site, "ledger", "show", "user-1", "--limit", 3, "--json").stdout)
    rest = tallyhook(site, "ledger", "list", "--user", "user-1", "--cursor", shown["next_cursor"], "--json")

    assert shown["balances"] == [{"currency": "USDT", "available": "1085.5", "held": "40"}]
    assert [entry["order_no"] for entry in shown["entries"]] == [None, "out-1", "in-1"]
    assert lines(rest, "kind", "available") == [("adjustment", "100")]


def test_markup_in_a_user_id_is_shown_as_text_and_an_escape_is_refused(site, tallyhook):
    site.fund("1", user="[red]x[/red]")

    assert "[red]x[/red] in production" in tallyhook(site, "ledger", "show", "[red]x[/red]").stdout
    assert "[red]x[/red]" in tallyhook(site, "ledger", "list").stdout
    assert "Nothing was ever booked" in tallyhook(site, "ledger", "show", "nobody").stdout
    assert tallyhook(site, "ledger", "show", "\x1b[2J").exit_code == 2
