"""Each way in which a database comes to be a copy or an earlier state, on real servers, and the ways that do not."""

import shutil
import subprocess
from contextlib import ExitStack, closing

import psycopg
import pytest

from tallyhook.local.postgres import Postgres
from tallyhook.local.processes import wait_until
from tallyhook_shared.database.migrate import migrate
from tallyhook_shared.database.transactions import Database
from tests.harness import commands, operators, releases, restores
from tests.harness.pooler import pooled


class Servers(ExitStack):
    """A primary of the test's own, and the servers that are made from it. Tallyhook uses an ordinary role."""

    def __init__(self, folder, template, behind_pgbouncer):
        super().__init__()
        self._folder, self._behind_pgbouncer = folder, behind_pgbouncer
        self.primary = Postgres(folder / "primary", settings={"wal_level": "logical", "fsync": "off"})
        shutil.copytree(template, self.primary.data)
        self.enter_context(self.primary)

    def url(self, server, database="tallyhook"):
        url = server.url(database).replace("//tallyhook@", "//app@")
        if not self._behind_pgbouncer:
            return url
        return self.enter_context(pooled(url, server, self._folder / "pgbouncer.log", user="app"))

    def base_backup(self, *options, port=None):
        """A copy of the running primary's files, not yet started."""
        copy = Postgres(self._folder / "copy", port, settings={"fsync": "off"})
        quick = ["--checkpoint=fast", "--no-sync", "--no-manifest"]
        subprocess.run(
            [copy.bin / "pg_basebackup", "-d", self.primary.url(), "-D", copy.data, *quick, *options], check=True
        )
        self.callback(copy.stop)
        return copy

    def fail_over(self, standby):
        """Loses the primary, and promotes the standby at its address."""
        self.primary.crash()
        standby.start()
        assert sql(standby.url(), "SELECT pg_promote()")


def sql(url, statement):
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement)
        return cursor.fetchone()[0] if cursor.description else None


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    with Postgres(tmp_path_factory.mktemp("template"), settings={"fsync": "off"}) as server:
        with closing(Database(server.url())) as database:
            migrate(database)
        sql(
            server.url(),
            """CREATE ROLE app LOGIN; GRANT USAGE ON SCHEMA tallyhook TO app;
            GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA tallyhook TO app;
            GRANT USAGE ON ALL SEQUENCES IN SCHEMA tallyhook TO app""",
        )
    return server.data


@pytest.fixture(params=["direct", "pgbouncer"])
def servers(request, template, tmp_path):
    with Servers(tmp_path, template, request.param == "pgbouncer") as servers:
        yield servers


@pytest.fixture
def start(servers, new_site):
    """Starts a site that has done some work, and has the order WD-2 still to send. Its parts keep running."""

    def start(**settings):
        site = new_site(database_url=servers.url(servers.primary), extra=settings)
        site.save("WD-1", submit=True)
        site.work()
        site.save("WD-2", submit=True)
        return site

    return start


def six_minutes_ago(server):
    sql(server.url(), "UPDATE tallyhook.identity SET worked_at = now() - interval '6 minutes'")


def outcome(site):
    """The cause of the recovery, after checking that it holds everything; or None, after checking that work goes on."""
    wait_until(lambda: site.http.get(f"{site.api_url}/readyz").is_success, "the database to be back")
    site.work()
    saved = site.api(
        "POST", "/orders", {"order_no": "WD-3", "user_id": "u", "direction": "OUT", "amount": "1", "submit": False}
    )
    status = commands.as_json(site, "recovery", "status")
    sent = [call.order_no for call in site.platform.calls(endpoint="transfer")]
    told = [message["data"].get("order_no") or message["data"]["kind"] for message in site.backend.messages()]
    if not status["recovering"]:
        assert (status["exit_code"], saved.status_code, sent, told) == (0, 201, ["WD-1", "WD-2"], ["WD-1", "WD-2"])
        return None
    assert (status["exit_code"], saved.status_code, saved.json()["error"]) == (1, 503, "RECOVERING")
    assert (sent, told, site.case_kinds()) == (["WD-1"], ["WD-1", "recovery"], ["recovery"])
    return status["cause"]


def test_a_clean_restart_after_any_time_and_rewritten_tables_change_nothing(servers, start):
    site = start()
    for statement in ("VACUUM FULL", "REINDEX DATABASE tallyhook"):
        sql(servers.primary.url(), statement)
    six_minutes_ago(servers.primary)
    servers.primary.stop()
    servers.primary.start()
    assert outcome(site) is None


@pytest.mark.parametrize(("idle", "cause"), [(False, None), (True, "snapshot")])
def test_a_crash_begins_recovery_only_if_no_work_follows_within_five_minutes(servers, start, idle, cause):
    site = start()
    if idle:
        six_minutes_ago(servers.primary)
    servers.primary.crash()
    servers.primary.start()
    assert outcome(site) == cause


def test_a_base_backup_that_is_started_later_is_in_recovery(servers, start, new_site):
    site = start()
    six_minutes_ago(servers.primary)
    copy = servers.base_backup()
    copy.start()
    assert outcome(restores.move(new_site, site, servers.url(copy))) == "snapshot"


def test_a_lagging_standby_that_is_promoted_under_running_processes_sends_no_cancelled_order(servers, start):
    site = start()
    standby = servers.base_backup("--write-recovery-conf", port=servers.primary.port)
    operators.cancel(site, "WD-2")
    servers.fail_over(standby)
    assert outcome(site) == "failover"


@pytest.mark.parametrize(("idle", "cause"), [(False, None), (True, "failover")])
def test_a_prompt_failover_with_lossless_failover_goes_on_and_is_logged(servers, start, idle, cause):
    site = start(lossless_failover=True)
    if idle:
        six_minutes_ago(servers.primary)
    servers.fail_over(servers.base_backup("--write-recovery-conf", port=servers.primary.port))
    assert outcome(site) == cause
    assert [each["action"] for each in site.get("/actions")["items"]] == ["begin recovery" if idle else "note failover"]


def test_a_point_in_time_recovery_is_in_recovery(servers, start, new_site):
    site = start()
    copy = servers.base_backup()
    (copy.data / "recovery.signal").touch()
    copy.settings |= {"restore_command": "false", "recovery_target": "immediate", "recovery_target_action": "promote"}
    copy.start()
    wait_until(lambda: not sql(copy.url(), "SELECT pg_is_in_recovery()"), "the promotion")
    assert outcome(restores.move(new_site, site, servers.url(copy))) == "failover"


def test_a_dump_that_is_restored_over_the_same_database_under_running_processes_is_in_recovery(
    servers, start, tmp_path
):
    site, url, dump = start(), servers.primary.url(), tmp_path / "dump"
    subprocess.run([servers.primary.bin / "pg_dump", "-Fc", "--schema=tallyhook", "-f", dump, url], check=True)
    sql(url, "DROP SCHEMA tallyhook CASCADE")
    subprocess.run([servers.primary.bin / "pg_restore", "-d", url, dump], check=True)
    assert outcome(site) == "copy"


def test_a_template_copy_is_in_recovery(servers, start, new_site):
    site, admin = start(), servers.primary.url("postgres")
    sql(admin, "SELECT count(pg_terminate_backend(pid)) FROM pg_stat_activity WHERE datname = 'tallyhook'")
    sql(admin, "CREATE DATABASE staging TEMPLATE tallyhook")
    assert outcome(restores.move(new_site, site, servers.url(servers.primary, "staging"))) == "copy"


def test_a_logical_replica_is_in_recovery_and_draws_no_id_twice(servers, start, new_site, template, tmp_path):
    site, replica = start(), Postgres(tmp_path / "replica", settings={"fsync": "off"})
    site.fund("5")
    shutil.copytree(template, replica.data)  # with the same system identifier and ids, which is the hardest case
    servers.enter_context(replica)
    schema = subprocess.check_output(
        [replica.bin / "pg_dump", "-s", "-Fc", "--schema=tallyhook", servers.primary.url()]
    )
    sql(replica.url(), "DROP SCHEMA tallyhook CASCADE")
    subprocess.run([replica.bin / "pg_restore", "-d", replica.url()], input=schema, check=True)
    sql(servers.primary.url(), "CREATE PUBLICATION move FOR ALL TABLES")
    for setting in ("max_sync_workers_per_subscription = 3", "wal_retrieve_retry_interval = 10"):
        sql(replica.url(), f"ALTER SYSTEM SET {setting}")
    sql(replica.url(), "SELECT pg_reload_conf()")
    sql(replica.url(), f"CREATE SUBSCRIPTION move CONNECTION '{servers.primary.url()}' PUBLICATION move")
    copied = "SELECT bool_and(srsubstate IN ('s', 'r')) FROM pg_subscription_rel"
    wait_until(lambda: sql(replica.url(), copied), "the tables to be copied", timeout=120)
    sql(replica.url(), "DROP SUBSCRIPTION move")
    moved = restores.move(new_site, site, servers.url(replica))

    assert outcome(moved) == "copy"
    commands.decide(moved, "recovery", "finish", "--nothing-lost")
    moved.save("WD-3", submit=True)
    moved.work()
    assert moved.balance() == ("81.5", "0")


def test_another_system_identifier_alone_is_a_copy_as_after_pg_upgrade(site):
    site.save("WD-1")
    site.sql("UPDATE tallyhook.identity SET lineage = '1' || lineage")
    assert commands.as_json(site, "recovery", "status")["cause"] == "copy"


def test_a_database_that_never_held_anything_adopts_any_identity(site, back_up):
    site.work()
    assert site.sql("SELECT FROM tallyhook.identity")
    assert back_up(site).restore().save("WD-1")["status"] == "PENDING"


def test_an_upgrade_from_the_last_release_needs_no_person(new_site, new_database):
    site, old = new_site(database_url=new_database(empty=True)), releases.LAST.environment()
    site.run("migrate", env=old).check_returncode()
    site.api_url = site.serve("api", env=old).url
    site.save("WD-1", submit=True)
    site.run("run-due", env=old).check_returncode()
    migrate(site.database)
    site.save("WD-2", submit=True)
    del site.api_url
    assert outcome(site) is None
