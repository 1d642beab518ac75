"""Time and peak memory of `tallyhook orders import`, as a whole process: `python -m tests.bench.imports`."""

import json
import os
import random
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from decimal import Decimal
from pathlib import Path

import psycopg

from tallyhook.local.folder import StackFolder
from tallyhook.local.postgres import Postgres
from tallyhook_shared.database.migrate import migrate
from tallyhook_shared.database.transactions import Database

SIZES = (10_000, 100_000)
STATUSES = {"SUCCESS": 90, "FAILED": 6, "REVERSED": 2, "PENDING": 2}
# A child inherits its parent's peak memory, so a small process stands between this one and the command.
_MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def run(database_url, folder, sizes=SIZES):
    """Imports each size for a merchant of its own, into a migrated database, and checks what arrived."""
    folder = Path(folder)
    folder.mkdir(parents=True, exist_ok=True)
    return [_measure(database_url, folder, rows) for rows in sizes]


def _measure(database_url, folder, rows):
    file, agent_code = folder / f"orders-{rows}.csv", f"IMPORT{os.urandom(4).hex()}"
    expected = _write(file, rows)
    shop = {"agent_code": agent_code, "secrets": ["unused"], "platform_url": "http://127.0.0.1:9"}
    settings = StackFolder(folder)
    merchants = {"shop": {**shop, "production": {"api_tokens": ["t" * 32]}}}
    settings.write_settings({"database_url": database_url, "broker_url": "redis://127.0.0.1:9", "merchants": merchants})
    env = {name: value for name, value in os.environ.items() if not name.startswith("TALLYHOOK_")}
    command = [sys.executable, "-m", "tallyhook", "orders", "import", file, "--env", "production", "--json"]
    started = time.perf_counter()
    output = subprocess.check_output(
        [sys.executable, "-c", _MEASURED, *command], env=env | {"TALLYHOOK_CONFIG": str(settings.config)}, text=True
    )
    seconds = time.perf_counter() - started
    result, _, peak = output.strip().rpartition("\n")
    with psycopg.connect(database_url) as connection:
        stored = connection.execute(
            """
            SELECT count(*), sum(amount), (SELECT sum(held) FROM tallyhook.balances WHERE agent_code = %(code)s)
            FROM tallyhook.orders WHERE agent_code = %(code)s
            """,
            {"code": agent_code},
        ).fetchone()
    assert (json.loads(result)["imported"], *stored) == (rows, rows, *expected), (result, stored, expected)
    return {"rows": rows, "seconds": seconds, "peak MB": int(peak) / (1e6 if sys.platform == "darwin" else 1e6 / 1024)}


def _write(file, rows):
    """Returns the sum of the amounts, and of the holds."""
    dice, total, held = random.Random(rows), Decimal(0), Decimal(0)
    with file.open("w") as text:
        text.write("order_no,user_id,direction,amount,currency,status\n")
        for _ in range(rows):
            direction, amount = dice.choice(["IN", "OUT"]), Decimal(dice.randrange(1, 10**6)).scaleb(-2)
            (status,) = dice.choices(list(STATUSES), STATUSES.values())
            text.write(
                f"{dice.getrandbits(128):032x},user-{dice.randrange(10_000)},{direction},{amount},USDT,{status}\n"
            )
            total += amount
            held += amount if (direction, status) == ("IN", "PENDING") else 0
    return total, held


def main():
    sizes = [int(size) for size in sys.argv[1:]] or SIZES
    with tempfile.TemporaryDirectory(prefix="tallyhook-bench-") as folder, Postgres(Path(folder, "postgres")) as server:
        with closing(Database(server.url())) as database:
            migrate(database)
        for result in run(server.url(), Path(folder, "imports"), sizes):
            print(f"{result['rows']:>9,} rows  {result['seconds']:6.1f} s  {result['peak MB']:4.0f} MB")


if __name__ == "__main__":
    main()
