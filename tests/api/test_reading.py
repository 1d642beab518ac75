from base64 import b64decode
from datetime import datetime
from hashlib import sha256
from urllib.parse import quote

from tests.harness import bodies


def test_names_can_hold_any_printable_text(site):
    for number, name in enumerate(["a/b", "a%2Fb", "50%", "a/abandon", "a b?c#d+e&f", "订单/é", "';--"]):
        path = quote(name, safe="")
        site.save(name, user_id=name, submit=bool(number % 2))
        site.deliver(*([] if number % 2 else [bodies.funds(name, agentUserId=name, orderType=name, orderId=1)]))
        assert (site.order(name)["order_no"], site.balance(name)) == (name, ("25.5", "0"))
        assert [entry["order_no"] for entry in site.get(f"/users/{path}/entries")["items"]] == [name]
        assert site.api("PUT", f"/users/{path}/contact", {"email": "a@example.com"}).status_code == 200
        if not number % 2:
            assert site.get(f"/notifications/{path}:1:SUCCESS")["order_no"] == name
            assert site.post(f"/orders/{path}/abandon", {"reason": "too late"})["status"] == "SUCCESS"


def test_pages_hold_each_item_once_while_more_are_added(site):
    for number in range(6):
        site.save(f"WD-{number}", user_id=f"user-{number % 2}")
    pages = [site.get("/orders?limit=2")]
    while cursor := pages[-1]["next_cursor"]:
        site.save(f"new-{cursor}", user_id="user-2")
        pages.append(site.get(f"/orders?limit=2&cursor={cursor}"))
    assert [[order["order_no"][-1] for order in page["items"]] for page in pages] == [
        ["5", "4"],
        ["3", "2"],
        ["1", "0"],
    ]
    assert len(site.get("/orders?user_id=user-1&status=PENDING&limit=1000")["items"]) == 3
    assert (
        site.get("/orders?status=SUCCESS") == site.get("/orders", env="simulated") == {"items": [], "next_cursor": None}
    )


def test_a_notification_shows_its_state_and_its_exact_bytes_and_a_case_names_it(site):
    site.save("WD-1")
    body = bodies.funds("WD-1", orderId=2**70, amount="99") + b" \n"
    key = f"transfer:{2**70}:SUCCESS"
    site.send(body)
    (listed,) = site.get("/notifications?state=pending")["items"]
    assert (listed["key"], listed["processed_at"], listed["body_sha256"]) == (key, None, sha256(body).hexdigest())
    site.work()
    shown = site.get(f"/notifications/{key}")
    assert (shown["state"], b64decode(shown["body_base64"])) == ("parked", body)
    assert datetime.fromisoformat(shown["received_at"]).tzinfo
    (case,) = site.cases()
    assert (case["kind"], case["order_no"], case["notification_key"]) == ("mismatch", "WD-1", key)
    assert site.get("/cases?state=closed")["items"] == []
    assert site.api("GET", f"/notifications/{key}", env="simulated").status_code == 404
