"""The merchant keeps its own wallet, with the backend that the docs give."""

import os
import re
import sys
from decimal import Decimal
from pathlib import Path

import httpx
import pytest
from starlette.exceptions import HTTPException

from tallyhook.local.processes import Child, free_port, is_listening
from tests.harness import bodies
from tests.harness.site import TOKENS, WEBHOOK_SECRET

ROOT = Path(__file__).parents[2]


def order(number, direction, amount="25.5", submit=False):
    return {"order_no": number, "user_id": "user-1", "direction": direction, "amount": amount, "submit": submit}


def reversal(number, original):
    return {"order_no": number, "original_order_no": original, "reason": "a mistake", "submit": False}


@pytest.fixture
def funded(new_external_site):
    site = new_external_site()
    with site.wallet.transaction():
        site.wallet.add("user-1", "USDT", Decimal(100))
    return site


def test_the_example_runs_as_a_program(new_site, tmp_path, http):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    shared = {"destinations": {"backend": {"kind": "http", "url": f"{url}/tallyhook", "secrets": [WEBHOOK_SECRET]}}}
    site = new_site(shop={"wallet": "external", "production": shared, "simulated": shared})
    env = {"API_URL": f"{site.api_url}/v1/production", "API_TOKEN": TOKENS["production"], "PORT": str(port)}
    env |= {"WEBHOOK_SECRET": WEBHOOK_SECRET, "NO_PROXY": "127.0.0.1"}
    command = [sys.executable, ROOT / "examples" / "external_wallet.py"]
    with Child("example", command, tmp_path / "example.log", env=os.environ | env, cwd=tmp_path) as backend:
        backend.wait_until(lambda: is_listening(port))
        assert http.post(f"{url}/transfers", json=order("WD-1", "OUT", submit=True)).status_code == 201
        site.post("/orders", order("PLAY-1", "OUT", "900", submit=True), env="simulated")  # which it must not credit
        site.work()
        assert http.post(f"{url}/transfers", json=order("DP-1", "IN", "5.5")).status_code == 201
        assert http.post(f"{url}/tallyhook", json={"type": "order.updated"}).status_code == 401
        assert http.get(f"{url}/wallets/user-1").json() == {"USDT": "20"}


def test_the_guide_quotes_the_example_as_it_is():
    quoted = re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "integration.md").read_text(), re.DOTALL)
    source = (ROOT / "examples" / "external_wallet.py").read_text()
    assert quoted
    assert [block for block in quoted if block not in source] == []


def test_the_mirror_refuses_nothing_and_the_wallet_debits_once(funded):
    site, wallet = funded, funded.wallet
    assert [wallet.save(order("DP-1", "IN")).status_code for _ in range(2)] == [201, 200]
    assert (wallet.balance("user-1"), site.balance()) == (Decimal("74.5"), ("-25.5", "25.5"))
    assert wallet.save(order("DP-1", "IN", "30")).status_code == 409
    assert wallet.save(order("DP-2", "IN", "0.000000001")).status_code == 422
    with pytest.raises(HTTPException):
        wallet.save(order("DP-3", "IN", "75"))
    assert wallet.balance("user-1") == Decimal("74.5")
    before = site.order("DP-1")
    site.deliver(bodies.funds("DP-1", "FAILED", direction="IN"))
    wallet.see(before)  # a late answer
    assert wallet.balance("user-1") == 100


def test_the_reversal_of_a_withdrawal_is_debited_once_and_given_back_if_it_fails(funded):
    site, wallet = funded, funded.wallet
    wallet.save(order("WD-1", "OUT"))
    site.deliver(bodies.funds("WD-1"))
    wallet.save(reversal("RV-1", "WD-1"))
    assert wallet.save(reversal("RV-2", "WD-1")).status_code == 422
    assert wallet.balance("user-1") == 100
    site.deliver(bodies.reversal("RV-1", "FAILED"))
    assert wallet.balance("user-1") == Decimal("125.5")
    wallet.save(reversal("RV-2", "WD-1"))
    site.deliver(bodies.funds("WD-1", "REVERSED"), bodies.reversal("RV-2"))
    assert wallet.balance("user-1") == 100


def test_a_save_is_repeated_after_a_lost_answer_and_after_a_crash(funded):
    site, wallet = funded, funded.wallet
    mishaps = [httpx.ReadTimeout("lost"), SystemExit()]

    def lose(_answer):
        if mishaps:
            raise mishaps.pop(0)

    wallet.api.event_hooks = {"response": [lose]}
    with pytest.raises(SystemExit):
        wallet.save(order("DP-1", "IN"))
    assert wallet.balance("user-1") == Decimal("74.5")
    wallet.resume()
    assert wallet.db.execute("SELECT version, booked FROM orders").fetchall() == [(1, "-25.5")]
    assert (wallet.balance("user-1"), len(site.get("/orders")["items"])) == (Decimal("74.5"), 1)
