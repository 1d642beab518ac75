"""What keeps a worker safe under Celery, and its claims quick."""

from unittest.mock import Mock

import pytest

from tallyhook_shared.errors import Refused
from tallyhook_shared.queue.lanes import KILL_SECONDS
from tallyhook_shared.queue.wakeups import task_name
from tallyhook_workers import celery_app, liveness
from tallyhook_workers.passes import Summary


def test_a_process_makes_its_own_engine_with_its_first_pass_and_so_after_the_fork(site, monkeypatch):
    worker = Mock(**{"return_value.run_pass.return_value": Summary({}, [], 0, 0)})
    monkeypatch.setattr(celery_app, "Worker", worker)
    monkeypatch.setattr(celery_app, "Waker", Mock())
    tasks = celery_app.create_app(site.settings).tasks
    assert worker.call_count == 0
    tasks[task_name("funds")]()
    tasks[task_name("messages")]()
    assert worker.call_count == 1


def test_a_pass_is_killed_outright_takes_one_wake_up_and_notices_a_dead_redis(site):
    app = celery_app.create_app(site.settings)
    task = app.tasks[task_name("funds")]
    assert (app.conf.task_time_limit, app.conf.task_soft_time_limit) == (KILL_SECONDS, None)
    assert (task.acks_late, app.conf.worker_prefetch_multiplier) == (True, 1)
    with app.connection_for_read() as connection:
        options = connection.default_channel.client.connection_pool.connection_kwargs
    assert options["socket_keepalive"]
    assert 0 < options["health_check_interval"] < KILL_SECONDS


def test_a_heartbeat_that_cannot_be_written_stops_a_start_but_no_work(new_site, tmp_path):
    settings = new_site(extra={"heartbeat_file": str(tmp_path / "gone/heartbeat")}).settings
    with pytest.raises(Refused, match="heartbeat_file cannot be written"):
        celery_app.run_worker(settings, ["funds"], 1)
    liveness.beat(settings)
    assert liveness.why_stuck(settings)


def test_the_queue_holds_no_bodies_and_is_vacuumed_however_large_it_was(site):
    ((options,),) = site.sql("SELECT reloptions FROM pg_class WHERE oid = 'tallyhook.tasks'::regclass")
    assert {"autovacuum_vacuum_scale_factor=0", "autovacuum_vacuum_cost_delay=0"} <= set(options)
    types = site.sql("SELECT atttypid::regtype::text FROM pg_attribute WHERE attrelid = 'tallyhook.tasks'::regclass")
    assert not {("bytea",), ("json",), ("jsonb",)} & set(types)
