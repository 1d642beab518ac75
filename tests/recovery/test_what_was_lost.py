"""What recovery takes for lost, and what it tells the operator to do about it."""

from datetime import UTC, datetime, timedelta

import pytest

from tallyhook_shared.errors import Refused
from tests.harness import commands, operators
from tests.harness.restores import finish, replay, run_audits


def test_a_lost_order_is_to_be_replayed_and_cannot_be_imported_by_mistake(site, back_up, tmp_path):
    site.fund("100")
    backup = back_up(site)
    site.save("DP-1", "IN", "60", submit=True)
    site.work()
    (file := tmp_path / "orders.csv").write_text("order_no,user_id,direction,amount,status\nOLD,user-1,IN,60,FAILED\n")
    importing = ("orders", "import", file, "--env", "production")
    restored = backup.restore()

    (finding,) = commands.audit(restored)["findings"]
    assert finding["detail"].endswith("Have your backend replay it.")
    with pytest.raises(Refused, match="replay a lost order"):
        commands.invoke(restored, *importing)
    assert commands.as_json(restored, *importing, "--replay")["imported"] == 1
    with pytest.raises(Refused, match="only for recovery"):
        commands.invoke(site, *importing, "--replay")


def test_the_replay_is_asked_for_to_the_end_since_no_audit_sees_a_lost_funding_order(site, back_up):
    site.fund("100")
    backup = back_up(site)
    site.save("FD-1", "PARTNER_TO_FUNDING", "100", submit=True)
    site.work()
    restored = backup.restore()
    run_audits(restored)

    first, _ = commands.as_json(restored, "recovery", "status")["next_steps"]
    asked = commands.invoke(restored, "recovery", "finish", "--reason", "x", input="n\n").output
    assert first.startswith("Have your backend replay")
    assert ("lost Funding order" in asked, "Has your backend replayed" in asked) == (True, True)


def test_work_on_a_copy_that_showed_no_sign_does_not_pass_for_the_last_work_before_the_loss(site):
    def last_work(*options):
        return datetime.fromisoformat(commands.as_json(site, "after-restore", *options)["last_work_at"])

    site.save("before the copy")
    site.pass_time(86_400)  # which is before this server started
    site.save("on the copy")

    assert last_work() == last_work() == datetime.fromisoformat(site.order("before the copy")["created_at"])
    taken_at = datetime.now(UTC).replace(microsecond=0) - timedelta(hours=2)
    assert last_work("--since", taken_at) == last_work() == taken_at


def test_an_order_that_was_known_to_be_foreign_before_the_backup_is_no_loss(site, back_up):
    site.fund("1")
    site.platform.create_order("FOREIGN", "user-9", "OUT", "5", callback=False)
    commands.audit(site)
    operators.dismiss(site, site.cases()[0]["id"])
    site.pass_time(60)
    site.work()
    moved = back_up(site).restore()

    assert finish(moved)["raised"] == 0
    assert not commands.as_json(moved, "recovery", "status")["recovering"]


def test_a_simulated_replay_has_no_say_in_how_recovery_ends(site, back_up):
    site.fund("1")
    tokens = {"dev": {"secrets": ["d" * 32], "scopes": ["adjustments", "replay"]}}
    moved = back_up(site).restore(shop={"simulated": {"tokens": tokens}})
    body = {"reference": "A", "user_id": "user-1", "amount": "1", "reason": "play"}

    assert replay(moved, "/adjustments", body, env="simulated", token="d" * 32).status_code == 201
    assert "Recovery has ended" in commands.decide(moved, "recovery", "finish", "--nothing-lost")
