"""The examples of docs/destinations.md, as they stand there but for the ports, in real processes."""

import re
import runpy
import time
import tomllib
from pathlib import Path

from tests.harness import bodies
from tests.harness.servers import Backend

PAGE = (Path(__file__).parents[2] / "docs/destinations.md").read_text()


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)


def test_every_example_works_through_the_whole_system(site_with, mailbox, tmp_path, monkeypatch):
    for block in blocks("python") + blocks("jinja"):
        path = tmp_path / block.split()[1]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(block)
    monkeypatch.chdir(tmp_path)
    with Backend() as backend:
        settings = "".join(blocks("toml")).replace("2525", str(mailbox.port))
        settings = settings.replace(":9100/", f":{backend.server_port}/")
        destinations = tomllib.loads(settings)["merchants"]["shop"]["production"]["destinations"]
        site = site_with(**destinations)
        site.sql("CREATE TABLE public.order_history (order_no text, status text)")
        site.save_contact(email="trader@example.com")
        site.save_contact("user-2", email="kunde@example.com", locale="de-AT", name="Kunde")
        site.save("WD-1")
        worker = site.start("worker", "--concurrency", 2)
        site.start("scheduler")
        position = {"type": "ISOLATED", "symbol": "ETHUSDT", "side": "LONG", "positionId": "88000017"}
        now = int(time.time())
        fields = {"object": position, "riskRatio": "0.47120000", "occurredAt": now * 1000}
        site.send(bodies.warning(1, eventType="UPGRADE", severity="HIGH", **fields))
        site.send(bodies.warning(2, agentUserId="user-2", **fields))
        site.send(bodies.funds("WD-1"))
        site.send(bodies.funds("WD-1", amount="1"))
        delivered = "SELECT count(*) FROM tallyhook.messages WHERE state = 'delivered'"
        worker.wait_until(lambda: site.sql(delivered) == [(7,)])

    mails = {mail.recipients[0]: mail for mail in mailbox.mails}
    reminder, german = mails["trader@example.com"], mails["kunde@example.com"]
    seen_at = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(now))
    (documented,) = blocks("text")
    assert f"{reminder['subject']}\n\n{reminder.text}\n" == documented.replace("2026-12-03 09:00:00", seen_at)
    assert german["subject"] == "Liquidation droht: ETHUSDT"
    assert german.text == f"Hallo Kunde, Ihr Risiko lag am {seen_at} UTC bei 47.12%."
    assert "conflict" in mails["on-call@example.com"]["subject"]
    assert site.sql("SELECT * FROM order_history") == [("WD-1", "SUCCESS")]
    read, (secret,) = runpy.run_path("receiver.py")["read"], destinations["backend"]["secrets"]
    received = dict(read(secret, request.body, request.headers) for request in backend.requests)
    assert sorted(each["type"] for each in received.values()) == ["liquidation.warning"] * 2 + ["order.updated"]
