"""`make bench`: Tallyhook beside its last release and its peers, on one Postgres. It exits 1 if a must is missed."""

import argparse
import os
import platform
import sys
import tempfile
import time
from pathlib import Path

from tests.bench.parts import ON_REQUEST, PARTS
from tests.bench.report import Report
from tests.bench.rig import Rig

DOCS = Path(__file__).parents[2] / "docs"


def main():
    parser = argparse.ArgumentParser(prog="make bench", description=__doc__)
    parser.add_argument("--only", choices=PARTS | ON_REQUEST, action="append", help="run this part; can be repeated")
    parser.add_argument("--rounds", type=int, help="3 by default, and 5 where a difference of 10%% counts")
    parser.add_argument("--scale", type=float, default=1, help="multiplies every size; below 1 is only a smoke test")
    parser.add_argument("--write", action="store_true", help="put the tables and the chart into docs/performance.md")
    options, started = parser.parse_args(), time.monotonic()
    if options.write and options.scale < 1:
        parser.error("--write needs the full --scale")
    report = Report(DOCS / "performance.md" if options.write else None)
    with tempfile.TemporaryDirectory(prefix="tallyhook-bench-") as folder, Rig(Path(folder)) as rig:
        postgres = rig.admin.execute("SHOW server_version").fetchone()[0].split()[0]
        machine = [f"{os.cpu_count()} cores of {_processor()}", platform.python_version(), postgres]
        report.table(["Machine", "Python", "PostgreSQL"], [machine])
        for name, part in (PARTS | ON_REQUEST).items():
            if name in (options.only or PARTS):
                part(rig, options, report)
                print(f"{name} ended after {time.monotonic() - started:.0f} s", file=sys.stderr)
    report.finish(DOCS / "images" / "rates.png")
    print(f"\nEvery run's rows and balances were right. It took {time.monotonic() - started:.0f} s.")
    return 0 if all(target.meets(target.must) for target in report.targets) else 1


def _processor():
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    return next((line.partition(":")[2].strip() for line in lines if line.startswith("model name")), platform.machine())


if __name__ == "__main__":
    sys.exit(main())
