"""Inject faults under load, and check that nothing is lost and nothing is booked twice."""

import argparse
import re
import shutil
import sys
import tempfile
from pathlib import Path

import uvloop

from tallyhook.local.errors import LocalError
from tests.drill import report
from tests.drill.run import run


def main():
    options = _parser().parse_args()
    verdicts = [_drill(seed, options) for seed in options.seeds or [options.seed]]
    if len(verdicts) > 1 and all(verdicts):
        print(report.total(verdicts))
    return 0 if all(verdict and verdict.passed for verdict in verdicts) else 1


def _drill(seed, options):
    folder, verdict = Path(tempfile.mkdtemp(prefix=f"tallyhook-drill-{seed}-")), None
    print(f"Drilling with seed {seed} for {options.seconds} s, in {folder}", flush=True)
    try:
        verdict = uvloop.run(run(folder, seed, options.seconds, options.rate, rolling=options.rolling_restart))
    except* LocalError as errors:
        while isinstance(errors, ExceptionGroup):
            errors = errors.exceptions[0]
        print(f"Seed {seed}: FAILED", *(line[:200] for line in str(errors).splitlines()), sep="\n  ")
    if verdict:
        print(*report.describe(verdict), sep="\n")
        (folder / "faults.log").write_text("".join(f"{line}\n" for line in report.timeline(verdict.evidence)))
    if verdict and verdict.passed and not options.keep:
        shutil.rmtree(folder)
    else:
        print(f"  The logs and the database are kept in {folder}")
    again = f"--seed {seed} --seconds {options.seconds} --rate {options.rate}"
    print(f"  To repeat: python -m tests.drill {again}{' --rolling-restart' * options.rolling_restart}\n", flush=True)
    return verdict


def _parser():
    parser = argparse.ArgumentParser("python -m tests.drill", description=__doc__)
    seeds = parser.add_mutually_exclusive_group()
    seeds.add_argument("--seed", type=int, default=1, help="decides the schedule of faults (default: 1)")
    seeds.add_argument("--seeds", type=_seeds, metavar="FIRST-LAST", help="one drill for each seed, as in 1-10")
    parser.add_argument("--seconds", type=_between(15, 3600), default=60, help="of load (default: 60)")
    parser.add_argument(
        "--rate", type=_between(20, 2000), default=180, help="warnings and orders a second (default: 180)"
    )
    parser.add_argument(
        "--rolling-restart", action="store_true", help="in place of faults, restart each ingress and worker in turn"
    )
    parser.add_argument("--keep", action="store_true", help="keep the logs and the database of a drill that passes")
    return parser


def _seeds(text):
    if (match := re.fullmatch("([0-9]+)-([0-9]+)", text)) and (seeds := range(int(match[1]), int(match[2]) + 1)):
        return seeds
    raise argparse.ArgumentTypeError("give the first seed and the last, as in 1-10")


def _between(least, most):
    def number(text):
        if not least <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be from {least} to {most}")
        return int(text)

    return number


if __name__ == "__main__":
    sys.exit(main())
