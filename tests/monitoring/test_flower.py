"""Real workers and a real Flower. They are slow to start, so the doctor's view of workers is tested here too."""

import ast
import json

import httpx
import pytest

from tallyhook.local.processes import wait_until
from tallyhook.local.redis import Redis
from tallyhook_shared.queue.lanes import LANES
from tallyhook_shared.queue.wakeups import Wakeups
from tallyhook_workers.periodic_jobs import run_due_jobs
from tests.harness import bodies

BROKER_PASSWORD = "password-of-the-broker"
LOGIN = ("watcher", "password-of-flower")


@pytest.fixture
def site(new_site, tmp_path):
    login = {"flower": {"username": LOGIN[0], "password": LOGIN[1]}}
    with (
        Redis(tmp_path / "redis", password=BROKER_PASSWORD) as broker,
        new_site(broker_url=broker.url, extra=login) as site,
    ):
        yield site


def test_flower_shows_lanes_workers_and_passes_to_those_who_log_in_and_the_doctor_agrees(site, tallyhook):
    early = site.start("worker", "--queues", "funds", "--concurrency", 1)
    server = site.serve("flower")
    flower = site.enter_context(httpx.Client(base_url=server.url, auth=LOGIN, trust_env=False, timeout=30))
    wakeups = Wakeups(site.settings.broker_url.get_secret_value())

    def get(path):
        return flower.get(path).raise_for_status()

    def workers():
        known = get("/api/workers").json()
        inspected = {name: each for name, each in known.items() if {"active_queues", "conf"} <= each.keys()}
        return {name: sorted(queue["name"] for queue in each["active_queues"]) for name, each in inspected.items()}

    def passes(state):
        return list(get(f"/api/tasks?state={state}").json().values())

    def funds_results():
        return [ast.literal_eval(each["result"]) for each in passes("SUCCESS") if each["name"] == "tallyhook.funds"]

    def doctor():
        run_due_jobs(site.database, site.settings)
        result = tallyhook(site, "doctor", "--json")
        return result.exit_code, json.loads(result.stdout)["findings"]

    # The broker view has every lane, also one that no worker serves.
    wakeups.top_up("messages", 2)
    wait_until(lambda: list(workers().values()) == [["funds"]], "the first worker")
    lengths = {queue["name"]: queue["messages"] for queue in get("/api/queues/length").json()["active_queues"]}
    assert lengths == {"funds": 0, "warnings": 0, "platform": 0, "messages": 2}
    assert all(lane in get("/broker").text for lane in LANES)
    code, found = doctor()
    to_do = [each["action"] for each in found if each["level"] == "problem"]
    assert (code, to_do) == (1, ["Start `tallyhook worker --queues warnings,platform,messages`."])

    # A finished pass says what it handled, and a failed one names its item.
    late = site.start("worker", "--queues", "warnings,platform,messages", "--concurrency", 1)
    for order_no in ("good-1", "good-2", "broken"):
        site.save(order_no)
    site.send(bodies.funds("good-1"))
    site.send(bodies.funds("good-2"))
    wakeups.top_up("funds", 1)
    wait_until(lambda: sum(sum(each["handled"].values()) for each in funds_results()) == 2, "both to be counted")
    assert all(each.keys() == {"handled", "still_due", "oldest_due_seconds"} for each in funds_results())

    site.sql("ALTER TABLE tallyhook.orders ADD CHECK (order_no <> 'broken' OR status = 'PENDING')")
    site.send(bodies.funds("broken"))
    wakeups.top_up("funds", 1)
    wait_until(lambda: passes("FAILURE"), "a failed pass")
    failed = passes("FAILURE")[0]
    assert site.get("/notifications?order_no=broken")["items"][0]["key"] in failed["exception"]

    # A worker that started after Flower appears with no refresh. Now the doctor has only advice.
    wait_until(lambda: sorted(workers().values()) == [["funds"], ["messages", "platform", "warnings"]], "both workers")
    code, found = doctor()
    assert (code, "advice" in {each["level"] for each in found}) == (0, True), found

    name = min(workers())
    pages = ["/", "/broker", "/tasks", f"/task/{failed['uuid']}", f"/worker/{name}", "/api/workers", "/api/tasks"]
    for page in pages:
        assert BROKER_PASSWORD not in get(page).text
        assert flower.get(page, auth=None).status_code == 401
        assert flower.get(page, auth=(LOGIN[0], "wrong")).status_code == 401
    assert "broker_url" in get("/api/workers").text
    for command in (f"/api/worker/shutdown/{name}", "/api/task/send-task/tallyhook.funds"):
        answer = flower.post(command)
        assert (answer.status_code, "read only" in answer.text.lower().replace("-", " ")) == (403, True), answer.text
    assert not any(BROKER_PASSWORD in child.log.read_text() for child in (server, early, late))
