"""A kind of task is declared once, and the engine, the operators' actions and older workers all cope with it."""

import pytest

from tallyhook_shared.domain.scope import Scope
from tallyhook_shared.queue import tasks
from tallyhook_shared.queue.lanes import MOST_FAILURES
from tallyhook_workers import registry
from tallyhook_workers.engine.task_kinds import InBatches, Subject, TaskKind
from tallyhook_workers.engine.work import Result
from tallyhook_workers.lanes import margin
from tests.harness import bodies, releases
from tests.harness.site import PRODUCTION

QUEUED = "SELECT subject, kind, lane, channel, agent_code, environment FROM tallyhook.tasks ORDER BY subject"


@pytest.fixture
def exports(monkeypatch):
    """A new kind, whose subjects are the negative numbers. It fails on -13, and notes what it did."""
    noted = []

    def export(settings, connection, batch):
        if any(task.subject == -13 for task in batch):
            raise ValueError("unlucky")
        noted.extend(task.subject for task in batch)
        return {task.subject: Result("exported", {}) for task in batch}

    def find(connection, ids):
        return [Subject(id, PRODUCTION, f"number {-id}") for id in ids if id < 0]

    kind = TaskKind("export", "funds", InBatches(export), find, lambda _, ids, reason: noted.append((*ids, reason)))
    monkeypatch.setattr(registry, "KINDS", (*registry.KINDS, kind))
    return noted


def test_a_new_kind_is_queued_by_id_handled_and_given_up_as_it_declares(site, exports):
    with site.database.transaction() as connection:
        assert registry.requeue(connection, [-1, -13, 10**9]) == {-1, -13}
    for _ in range(MOST_FAILURES):
        site.work("funds")
        site.pass_time(20)
    assert exports == [-1, (-13, "ValueError: unlucky")]
    (case,) = site.cases()
    assert "Gave up on the export number 13" in case["detail"]


def test_the_last_release_leaves_a_new_kind_alone_and_either_release_ends_the_others_tasks(new_site):
    site, old = new_site(shop={"min_margin": "1"}), releases.LAST.environment()
    export = TaskKind("export", "funds", InBatches(print), print)
    with site.database.transaction() as connection:
        places = {-1: ("funds", export.channel("")), -2: ("platform", export.channel("SHOP01"))}
        tasks.add(connection, [tasks.NewTask(id, "export", *PRODUCTION, *place) for id, place in places.items()])
        margin.queue_checks(connection, site.settings)
    site.save("WD-1", submit=True)
    site.save("WD-2")
    site.send(bodies.funds("WD-2"))
    site.run("run-due", env=old).check_returncode()
    assert (site.balance(), len(site.platform.calls(endpoint="query-account"))) == (("51", "0"), 1)

    scheduler = site.start("scheduler", env=old)
    scheduler.wait_until(lambda: site.sql("SELECT FROM tallyhook.tasks WHERE kind = 'margin'"))
    scheduler.kill()
    site.work()
    assert len(site.platform.calls(endpoint="query-account")) == 2
    assert site.sql("SELECT kind, attempts FROM tallyhook.tasks") == [("export", 0)] * 2


def test_a_scopes_work_can_be_given_up_and_each_kind_queued_again_where_it_was(site):
    site.backend.status = 503
    site.deliver(bodies.warning(1))
    site.save("WD-1", submit=True)
    for body in (bodies.funds("WD-1"), bodies.warning(2), b"not json", bodies.warning(3, environment="SIMULATED")):
        site.send(body)
    before = site.sql(QUEUED)
    with site.database.transaction() as connection:
        dropped = registry.give_up_scope(connection, PRODUCTION, "retired")
    assert dropped.keys() == {"message", "order", "notification", "refusal"}
    assert [Scope(task.agent_code, task.environment) for task in site.sql(QUEUED)] == [("SHOP01", "simulated")]
    assert site.sql("SELECT DISTINCT state, last_error FROM tallyhook.messages") == [("failed", "retired")]
    assert len(site.get("/notifications?state=failed")["items"]) == 2
    with site.database.transaction() as connection:
        registry.requeue(connection, [task.subject for task in before])
    assert site.sql(QUEUED) == before
    assert site.sql("SELECT DISTINCT state FROM tallyhook.messages") == [("pending",)]
