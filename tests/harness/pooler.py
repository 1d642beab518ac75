"""A real PgBouncer in transaction mode."""

import os
import shutil
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from tallyhook.local import binaries
from tallyhook.local.processes import HOST, Child, free_port, is_listening


@contextmanager
def pooled(url, postgres, log, pool_size=2, user="tallyhook"):
    """Gives the URL by way of a pooler that hands each transaction to the session that did not have the last one."""
    program = shutil.which("pgbouncer") or shutil.which("pgbouncer", path="/usr/sbin")
    if not program:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("pgbouncer is not installed")
    port = free_port()
    # Not under `tmp_path`: it refuses to run as root, and another user may be unable to reach that.
    with tempfile.TemporaryDirectory(prefix="tallyhook-pgbouncer-") as folder:
        config = Path(folder, "pgbouncer.ini")
        config.write_text(
            f"[databases]\n* = host={HOST} port={postgres.port} user={user}\n"
            f"[pgbouncer]\nserver_login_retry = 0.1\nlisten_addr = {HOST}\n"
            f"listen_port = {port}\nunix_socket_dir =\nauth_type = any\n"
            f"pool_mode = transaction\ndefault_pool_size = {pool_size}\nserver_round_robin = 1\n"
        )
        Path(folder).chmod(0o755)
        config.chmod(0o644)
        child = Child("pgbouncer", [program, config], log, **binaries.unprivileged())
        try:
            child.wait_until(lambda: is_listening(port))
            yield url.replace(f":{postgres.port}/", f":{port}/")
        finally:
            child.kill()
