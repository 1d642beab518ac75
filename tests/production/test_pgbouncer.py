import os
import shutil
import tempfile
from pathlib import Path

import psycopg
import pytest
from typer.testing import CliRunner

from tallyhook.cli.main import app
from tallyhook.local import binaries
from tallyhook.local.processes import HOST, Child, free_port, is_listening
from tests.production.traffic import Traffic

POOL_SIZE = 2


@pytest.fixture
def pgbouncer(postgres, tmp_path):
    """The port of a pooler that gives each transaction to the session that did not have the last one."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not program:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("pgbouncer is not installed")
    port = free_port()
    # Not under `tmp_path`: it refuses to run as root, and another user may be unable to reach that.
    with tempfile.TemporaryDirectory(prefix="tallyhook-pgbouncer-") as folder:
        config = Path(folder, "pgbouncer.ini")
        config.write_text(
            f"[databases]\n* = host={HOST} port={postgres.port} user=tallyhook\n"
            f"[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {POOL_SIZE}\nserver_round_robin = 1\n"
        )
        Path(folder).chmod(0o755)
        config.chmod(0o644)
        child = Child("pgbouncer", [program, config], tmp_path / "pgbouncer.log", **binaries.unprivileged())
        try:
            child.wait_until(lambda: is_listening(port))
            yield port
        finally:
            child.kill()


def test_the_whole_path_works_through_transaction_pooling(pgbouncer, postgres, new_database, new_site):
    direct = new_database(empty=True)
    pooled = direct.replace(f":{postgres.port}/", f":{pgbouncer}/")
    site = new_site(database_url=pooled)
    migration = CliRunner().invoke(app, ["migrate"], env=site.env)
    assert "up from 0" in migration.output

    with Traffic(site) as traffic:
        traffic.wait_for_more(30)

    assert traffic.broken_promises(direct) == []
    assert all(delivery.acknowledged for delivery in traffic.evidence.deliveries)
    # Open transactions on all its sessions at once, to see what the next client would inherit from each.
    with psycopg.connect(pooled) as first, psycopg.connect(pooled) as second:
        for session in (first, second):
            left_behind = session.execute("""
                SELECT name FROM pg_prepared_statements
                UNION ALL SELECT locktype FROM pg_locks WHERE locktype = 'advisory' AND pid = pg_backend_pid()
                UNION ALL SELECT name FROM pg_settings
                WHERE source = 'session' AND name NOT IN ('application_name', 'client_encoding')""")
            assert left_behind.fetchall() == []
