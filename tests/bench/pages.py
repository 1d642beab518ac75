"""Times every console page and API list over a long history, and weighs `ledger verify` and `ledger export`.

    python -m tests.bench.pages [--notifications 1000000] [--orders 670000]

Each address is fetched five times from a real `tallyhook api`, and the slowest of the five is judged, the first
included. The exit status is 1 if a page takes 300 ms or a command takes 200 MB. The preview of a bulk action stores
each item that it counts, so one over all history is timed apart, against the 9 s that the console gives a page.
"""

import argparse
import gc
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing, contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import httpx

from tallyhook.console.answers import WAIT_SECONDS
from tallyhook.local.postgres import Postgres
from tallyhook.local.redis import Redis
from tallyhook_shared.database.migrate import migrate
from tallyhook_shared.database.transactions import Database
from tallyhook_shared.ledger.subtotals import sum_next_block
from tests.bench import addresses
from tests.harness.console import OPERATORS, Operator
from tests.harness.history import fill
from tests.harness.site import TOKENS, Site

MOST_MILLISECONDS = 300
MOST_MEGABYTES = 200
FETCHES = 5

# A child's peak starts at the size of its parent, so the parent must be small.
WEIGH = """
import resource, subprocess, sys
with subprocess.Popen(sys.argv[1:], stdout=subprocess.PIPE) as child:
    lines = sum(piece.count(b"\\n") for piece in iter(lambda: child.stdout.read(1 << 16), b""))
print(lines, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
sys.exit(child.returncode)
"""

# What only the console reads: each warning's message, each user's platform id, refusals, and the action log.
_MORE_HISTORY = """
    INSERT INTO tallyhook.messages (id, created_at, queued_at, finished_at, attempts, state, agent_code, environment,
                                    destination, message_id, type, user_id, body)
    SELECT id + 2, received_at, received_at, received_at, 1, 'delivered', agent_code, environment, 'backend',
           'msg_' || md5(key), event, 'history-' || id / 4 % {users}, '{{}}'
    FROM tallyhook.notifications WHERE key LIKE 'liquidation.warning:9%' ORDER BY id;

    INSERT INTO tallyhook.platform_users
    SELECT 'history-' || i, 'SHOP01', 7400000000 + i FROM generate_series(0, {users}) AS i;

    INSERT INTO tallyhook.refusals
        (id, agent_code, environment, result, message, key, headers, body, body_sha256, count)
    SELECT nextval('tallyhook.ids'), 'SHOP01', 'production', 'STALE_TIMESTAMP', '', 'liquidation.warning:stale-' || i,
           '', body, sha256(body), 1
    FROM generate_series(0, {users}) AS i, convert_to('{{"agentUserId":"history-' || i || '"}}', 'UTF8') AS body;

    INSERT INTO tallyhook.actions (created_at, agent_code, environment, operator, source, action, reason, detail)
    SELECT now() - interval '10 days' + i * interval '1 ms', 'SHOP01', 'production', 'backend', 'token', 'adjust',
           'a deposit', 'Adjusted history-' || i
    FROM generate_series(0, {users}) AS i;

    ANALYZE tallyhook.messages, tallyhook.platform_users, tallyhook.refusals, tallyhook.actions
"""


@contextmanager
def installation(folder):
    shop = {"production": {"limits": {"approve_above": "1000"}}}
    with (
        Postgres(Path(folder, "postgres")) as postgres,
        Redis(Path(folder, "redis")) as redis,
        httpx.Client(trust_env=False) as http,
        Site(Path(folder, "site"), postgres.url(), redis.url, http, shop=shop, extra=OPERATORS) as site,
    ):
        with closing(Database(postgres.url())) as database:
            migrate(database)
        yield site


def write_history(site, notifications, orders):
    addresses.make_troubles(site)
    fill(site.database_url, notifications, orders)
    site.sql(_MORE_HISTORY.format(users=orders // 20 + 1))
    has_more = True
    while has_more:  # as the scheduler would have, all along
        with site.database.transaction(long=True) as connection:
            has_more = sum_next_block(connection)
    site.sql("CHECKPOINT")


def time_pages(client, pages, limit, fetches=FETCHES):
    """Prints each address with its times, and gives the slowest time."""
    slowest = 0
    print(f"{'median ms':>10} {'worst ms':>9}  address")
    for address in pages:
        headers = {"Authorization": f"Bearer {TOKENS['simulated' if '/simulated/' in address else 'production']}"}
        times = []
        for _ in range(fetches):
            started = time.perf_counter()
            answer = client.get(address, headers=headers)
            times.append(1000 * (time.perf_counter() - started))
            is_too_large = address.endswith(addresses.ALL_DELIVERED) and "can be taken here" in answer.text
            assert is_too_large or answer.raise_for_status().url.path != "/console/login"
        notes = "  refused as too large" * is_too_large + "  TOO SLOW" * (max(times) >= limit)
        print(f"{statistics.median(times):10.1f} {max(times):9.1f}  {address}{notes}", flush=True)
        slowest = max(slowest, *times)
    return slowest


def time_console(site):
    """The slowest page, and the slowest preview over all history, in milliseconds."""
    pages = list(addresses.every_page(site))
    addresses.require_all_pages(pages)
    gc.freeze()  # or this process's own collections would be timed
    with Operator(site, site.serve("api").url, timeout=60) as client:
        client.logged_in()
        return (
            time_pages(client, pages, MOST_MILLISECONDS),
            time_pages(client, addresses.LARGE_PREVIEWS, 1000 * WAIT_SECONDS, fetches=1),
        )


def weigh(site, *arguments):
    """The lines that a command printed, and its peak resident memory in MB, as the kernel counted it."""
    started = time.perf_counter()
    command = [sys.executable, "-c", WEIGH, sys.executable, "-m", "tallyhook", *arguments]
    lines, peak = map(int, subprocess.run(command, env=site.env, check=True, stdout=subprocess.PIPE).stdout.split())
    megabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e6
    print(f"{' '.join(arguments[:2])} took {time.perf_counter() - started:.1f} s and {megabytes:.0f} MB", flush=True)
    return lines, megabytes


def weigh_export(site):
    ((entries,),) = site.sql("SELECT count(*) FROM tallyhook.entries")
    lines, megabytes = weigh(site, "ledger", "export", "--from", str(datetime.now(UTC).date() - timedelta(days=30)))
    assert lines == 1 + entries
    print(f"It had all {entries:,} entries")
    return megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--notifications", type=int, default=1_000_000)
    parser.add_argument("--orders", type=int, help="by default, enough for as many entries as notifications")
    options = parser.parse_args()
    notifications, orders = options.notifications, options.orders or options.notifications * 67 // 100
    if not 10 <= orders <= notifications:
        parser.error("there must be at least 10 orders, and no more orders than notifications")
    with tempfile.TemporaryDirectory() as folder, installation(folder) as site:
        print(f"Writing {notifications:,} notifications and {orders:,} orders", flush=True)
        write_history(site, notifications, orders)
        page, preview = time_console(site)
        megabytes = max(weigh(site, "ledger", "verify")[1], weigh_export(site))
    print(f"Slowest page: {page:.0f} ms (limit {MOST_MILLISECONDS})")
    print(f"Slowest preview over all history: {preview:.0f} ms (limit {1000 * WAIT_SECONDS})")
    print(f"Peak memory of a command: {megabytes:.0f} MB (limit {MOST_MEGABYTES})")
    return int(page >= MOST_MILLISECONDS or preview >= 1000 * WAIT_SECONDS or megabytes >= MOST_MEGABYTES)


if __name__ == "__main__":
    sys.exit(main())
