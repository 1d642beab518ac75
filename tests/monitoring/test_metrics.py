import json
import math
import re
from pathlib import Path

import yaml
from prometheus_client import REGISTRY, generate_latest

from tallyhook.local.processes import free_port, wait_until
from tallyhook_workers.periodic_jobs import run_due_jobs
from tests.harness import bodies
from tests.harness.scrape import Scrape, samples
from tests.monitoring.margins import store_margin

DEPLOY = Path(__file__).parents[2] / "deploy"


def queue_messages(site, count=3):
    for n in range(count):
        site.save(f"out-{n}")
        site.send(bodies.funds(f"out-{n}"))
    site.work("funds")


def test_a_backlog_and_its_age_show_with_no_worker_and_no_redis(new_site):
    site = new_site(broker_url=f"redis://127.0.0.1:{free_port()}")
    for n in range(3):
        site.send(bodies.warning(n))
    site.pass_time(600)
    site.save("not-due-yet")

    metric = Scrape(site)

    assert [metric("queue_due", lane=lane) for lane in ("funds", "warnings", "platform", "messages")] == [0, 3, 0, 0]
    assert 600 <= metric("queue_oldest_due_seconds", lane="warnings") < 700
    assert metric("scheduler_heartbeat_age_seconds") == math.inf
    run_due_jobs(site.database, site.settings)
    site.pass_time(100)
    assert 100 <= Scrape(site)("scheduler_heartbeat_age_seconds") < 200


def test_work_for_a_paused_or_removed_destination_is_no_reason_for_more_workers(site):
    queue_messages(site)
    site.sql("INSERT INTO tallyhook.channels (name, paused) VALUES ('SHOP01/production/backend', true)")
    site.sql("UPDATE tallyhook.tasks SET channel = 'gone' WHERE subject = (SELECT max(id) FROM tallyhook.messages)")
    site.pass_time(600)

    metric = Scrape(site)

    assert (metric("queue_due", lane="messages"), metric("queue_oldest_due_seconds", lane="messages")) == (0, 0)
    assert metric("queue_blocked", lane="messages", reason="paused") == 2
    assert metric("queue_blocked", lane="messages", reason="removed") == 1
    assert metric("queue_oldest_blocked_seconds", lane="messages", reason="paused") >= 600
    assert metric("destination_paused", destination="backend") == 1


def test_a_dead_destination_is_no_stall_while_it_is_probed_and_hides_none_when_it_is_not(site):
    site.backend.status = 500
    queue_messages(site)
    site.work()
    site.pass_time(600)
    site.work("messages")

    probed = Scrape(site)
    site.pass_time(600)
    deserted = Scrape(site)

    assert probed("destination_failing_seconds", destination="backend") >= 600
    assert probed("queue_oldest_blocked_seconds", lane="messages", reason="failing") > 500
    assert probed("queue_oldest_due_seconds", lane="messages") < 60
    assert probed("cases_open", environment="production", kind="destination_down") == 1
    assert probed("cases_open", environment="simulated", kind="destination_down") == 0
    assert deserted("cases_oldest_open_seconds", environment="production", kind="destination_down") >= 600
    assert deserted("queue_due", lane="messages") == 1
    assert deserted("queue_oldest_due_seconds", lane="messages") > 500


def test_the_platform_counts_as_failing_only_while_an_order_waits_for_it(new_site):
    site = new_site(shop={"secrets": ["wrong"]})
    site.save("out-1")
    site.pass_time(60)
    site.work()
    site.pass_time(600)
    assert Scrape(site)("platform_failing_seconds") >= 600

    site.send(bodies.funds("out-1"), secret="wrong")
    site.work("funds")

    assert Scrape(site)("platform_failing_seconds") == 0


def test_throughput_is_counted_across_processes_and_no_request_adds_a_series(site):
    before = Scrape(site)
    queue_messages(site)
    site.work()
    site.publish_counts()

    wait_until(lambda: Scrape(site)("queue_finished_total") == 9, "three callbacks, orders and messages to be counted")

    after = Scrape(site)
    assert [after("records_written_total", kind=kind) for kind in ("notifications", "entries", "calls")] == [3, 3, 0]
    assert [sample[:2] for sample in after.samples] == [sample[:2] for sample in before.samples]


def test_without_the_database_a_scrape_says_so_and_reports_no_false_zeros(new_site):
    site = new_site(database_url=f"postgresql://tallyhook@127.0.0.1:{free_port()}/tallyhook")

    assert [(sample.name, sample.value) for sample in Scrape(site).samples] == [("tallyhook_database_up", 0)]


def test_every_metric_and_label_that_alerts_dashboard_and_autoscaling_name_is_served(new_site):
    site = new_site(shop={"min_margin": "5000"})
    site.send(bodies.warning(1))
    run_due_jobs(site.database, site.settings)
    store_margin(site, USDT="6000")
    served = Scrape(site).samples + samples(generate_latest(REGISTRY).decode())  # the ingress runs in this process
    groups = yaml.safe_load((DEPLOY / "prometheus/alerts.yaml").read_text())["groups"]
    panels = json.loads((DEPLOY / "grafana/tallyhook.json").read_text())["panels"]
    scalers = yaml.safe_load_all((DEPLOY / "kubernetes/autoscaling.yaml").read_text())
    queries = [
        *(rule["expr"] for group in groups for rule in group["rules"]),
        *(target["expr"] for panel in panels for target in panel["targets"]),
        *(trigger["metadata"]["query"] for scaler in scalers for trigger in scaler["spec"]["triggers"]),
    ]

    for query in queries:
        selectors = re.findall(r"(tallyhook_\w+)(?:{(.*?)})?", query, re.DOTALL)
        assert selectors, query
        for name, matchers in selectors:
            series = [sample.labels for sample in served if sample.name == name]
            assert series, name
            for label, values in re.findall(r'(?:exported_)?(\w+)[=!~]+"([^",]+)"', matchers):
                assert set(values.split("|")) <= {labels.get(label) for labels in series}, query
            for grouping in re.findall(r"by \((.*?)\)", query):
                assert set(grouping.split(", ")) <= series[0].keys(), query
