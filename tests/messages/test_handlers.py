import subprocess
import sys

import pytest

from tallyhook import Message
from tallyhook_shared.domain.messages import parse_message
from tallyhook_shared.errors import Refused, Unavailable
from tallyhook_shared.queue.lanes import MOST_CONNECTION_LOSSES, MOST_FAILURES
from tallyhook_shared.settings.destinations import PythonDestination
from tallyhook_workers.destinations.kinds import destination_handler
from tests.harness import bodies
from tests.harness.site import PRODUCTION
from tests.messages import handlers


@pytest.fixture
def site(site_with):
    own = {"kind": "python", "function": "tests.messages.handlers:act", "types": ["liquidation.warning"]}
    site = site_with(own=own, backend=None)
    site.sql("CREATE TABLE public.seen (user_id text)")
    return site


def warn(site, *users):
    for number, user in enumerate(users, 1):
        assert site.send(bodies.warning(number, agentUserId=user)).status_code == 202


def seen(site):
    return sorted(row.user_id for row in site.sql("SELECT user_id FROM seen"))


def use_up_attempts(site):
    """Each is tried twice; the attempts between the first and the last are skipped."""
    site.work("warnings")
    site.sql("UPDATE tallyhook.tasks SET strikes = %s, due_at = now()", MOST_FAILURES - 1)
    site.work("warnings")


def test_a_handler_that_fails_or_ends_its_transaction_writes_nothing_and_becomes_one_case(site):
    warn(site, *handlers.FAULTS, "fine", "careful")
    use_up_attempts(site)
    assert seen(site) == ["careful", "fine"]
    assert site.case_kinds() == ["task_failed"] * len(handlers.FAULTS)
    errors = {
        each["user_id"]: each["last_error"] for each in site.read("messages", "list", "--state", "failed")["items"]
    }
    assert errors.keys() == handlers.FAULTS.keys()
    assert "KeyError: 'missing' (line " in errors["raise"]
    for fault in ("commit", "rollback", "raw commit", "raw rollback", "text commit", "text end", "text rollback"):
        assert "cannot commit or roll back" in errors[fault]


def test_a_handler_that_hangs_is_interrupted(site, monkeypatch):
    monkeypatch.setattr("tallyhook_workers.destinations.handlers.CALL_SECONDS", 0.2)
    warn(site, "hang", "hang in a query")
    use_up_attempts(site)
    assert ["did not return" in case["detail"] for case in site.cases()] == [True, True]
    assert seen(site) == []


def test_a_handlers_settings_end_with_it_and_the_commit_stays_durable(site):
    site.sql("""
        CREATE TABLE public.noted (settings text);
        CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
            INSERT INTO public.noted
            VALUES (current_setting('synchronous_commit') || ' ' || current_setting('lock_timeout'));
            RETURN NULL;
        END $$;
        CREATE TRIGGER note AFTER UPDATE ON tallyhook.messages EXECUTE FUNCTION note()""")
    warn(site, "set", "set", "fine")
    assert site.work()["warnings"]["delivered"] == 3
    assert seen(site) == ["fine", "set", "set"]
    assert {row.settings for row in site.sql("SELECT settings FROM noted")} == {"on 3s"}


def test_a_lost_connection_is_not_held_against_a_handler_unless_it_keeps_happening(site):
    warn(site, "lose the connection")
    for _ in range(MOST_CONNECTION_LOSSES):
        assert site.cases() == []
        with pytest.raises(Unavailable):
            site.work()
        site.pass_time(40)
    assert site.work()["warnings"]["given_up"] == 1
    assert (site.case_kinds(), site.states("own")) == (["task_failed"], ["failed"])


def test_a_worker_killed_inside_a_handler_leaves_its_row_exactly_once(site, tmp_path, request):
    env = {"DIED_MARKER": str(tmp_path / "died"), "PYTHONPATH": str(request.config.rootpath)}
    warn(site, "die once")
    worker = site.start("worker", "--queues", "warnings", "--concurrency", 1, env=env)
    site.start("scheduler")
    worker.wait_until((tmp_path / "died").exists)
    assert (seen(site), site.states("own")) == ([], ["pending"])
    site.pass_time(30)
    worker.wait_until(lambda: site.states("own") == ["delivered"])
    assert (seen(site), site.cases()) == (["die once"], [])


def test_a_handler_that_killed_its_process_on_every_attempt_becomes_a_case_without_running_again(site):
    site.command("destinations", "pause", "own", "--reason", "a test")
    warn(site, "careful", "fine")
    site.work()
    first = "(SELECT min(subject) FROM tallyhook.tasks)"
    site.sql(f"UPDATE tallyhook.tasks SET strikes = {MOST_FAILURES} WHERE subject = {first}")
    site.command("destinations", "resume", "own", "--reason", "a test")
    site.work()
    assert (seen(site), site.case_kinds()) == (["fine"], ["task_failed"])


def test_a_replay_runs_a_mended_handler_and_closes_its_case(site, monkeypatch):
    warn(site, "raise")
    use_up_attempts(site)
    monkeypatch.setitem(handlers.FAULTS, "raise", lambda connection: None)
    (message,) = site.read("messages", "list")["items"]
    assert site.read("messages", "replay", message["id"], "--reason", "mended") == {"replayed": 1}
    site.work()
    assert (seen(site), site.cases()) == (["raise"], [])


def test_a_test_message_runs_the_handler_and_keeps_nothing(site, monkeypatch):
    assert "KeyError" in site.command("destinations", "test", "own").output
    monkeypatch.setitem(handlers.OTHERS, "sample-user", lambda connection: None)
    assert site.read("destinations", "test", "own")["delivered"]
    assert seen(site) == []


@pytest.mark.parametrize(
    ("function", "words"),
    [
        ("no_such_module:act", "cannot import no_such_module:act"),
        ("tests.messages.handlers:absent", "cannot import"),
        ("tests.messages.handlers:INSERT", "must be a function"),
        ("tests.messages.handlers:one_argument", "must be a function"),
        ("tests.messages.handlers:asynchronous", "plain function"),
    ],
)
def test_a_function_that_cannot_work_is_named_at_start(function, words):
    with pytest.raises(Refused, match=f"destination own .*{words}"):
        destination_handler(None, PRODUCTION, "own", PythonDestination(kind="python", function=function))


def test_samples_have_the_fields_of_real_messages(site_with):
    site = site_with()
    site.save("WD-1")
    site.save("WD-2")
    site.deliver(bodies.funds("WD-1"), bodies.funds("WD-2", amount="1"), bodies.warning(1))
    real = [parse_message("", request.body.decode()) for request in site.backend.requests]
    assert len({message.type for message in real}) == 3
    for message in real:
        sample = Message.sample(message.type)
        assert sample.data.keys() == message.data.keys()
        assert sample.data.get("payload", {}).keys() == message.data.get("payload", {}).keys()


def test_importing_tallyhook_loads_no_library():
    check = "import sys, tallyhook; assert not {'sqlalchemy', 'pydantic', 'celery', 'typer'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)
