"""What a drill prints."""

from collections import Counter
from datetime import UTC, datetime
from typing import NamedTuple

from tests.drill.evidence import Evidence
from tests.drill.recovery import Recovery

_EXAMPLES = 3


class Verdict(NamedTuple):
    seed: int
    evidence: Evidence
    findings: dict[str, list[str]]  # each promise, with what breaks it
    recoveries: list[Recovery]

    @property
    def passed(self):
        return not any(self.findings.values())


def describe(verdict):
    evidence = verdict.evidence
    acknowledged = [delivery.key for delivery in evidence.deliveries if delivery.acknowledged]
    reversals = sum("original_order_no" in order.fields for order in evidence.orders)
    kinds = Counter(fault.kind for fault in evidence.faults)
    yield f"Seed {verdict.seed}: {'passed' if verdict.passed else 'FAILED'}"
    yield (
        f"  deliveries  {len(evidence.deliveries):,}, of which {len(acknowledged):,} were acknowledged,"
        f" for {len(set(acknowledged)):,} notifications"
    )
    yield f"  orders      {len(evidence.orders):,}, of which {reversals:,} were reversals"
    yield f"  messages    {len({each.id for each in evidence.messages}):,}, in {len(evidence.messages):,} requests"
    yield f"  faults      {kinds.total()}: {', '.join(f'{count} {kind}' for kind, count in kinds.most_common())}"
    if evidence.lost_commits:
        yield f"              {evidence.lost_commits:,} commits lost their answer"
    yield "  seconds     longest wait   to catch up   to resume (by the clock)"
    for lane, slowest, after, by_the_clock, caught_up, longest_wait in verdict.recoveries:
        wait = f"{longest_wait:.1f}" if longest_wait else ""
        yield f"  {lane:<12}{wait:>12}{caught_up:>14.1f}{slowest:>12.1f} {f'({by_the_clock:.1f})':<7} after {after}"
    for promise, broken in verdict.findings.items():
        yield f"  FAILED  {promise} ({len(broken):,})" if broken else f"  ok      {promise}"
        yield from (f"            {line}" for line in broken[:_EXAMPLES])


def total(verdicts):
    deliveries = [delivery for verdict in verdicts for delivery in verdict.evidence.deliveries]
    recoveries = [each for verdict in verdicts for each in verdict.recoveries]
    return (
        f"{sum(verdict.passed for verdict in verdicts)} of {len(verdicts)} seeds passed: {len(deliveries):,} deliveries"
        f" ({sum(each.acknowledged for each in deliveries):,} acknowledged),"
        f" {sum(len(verdict.evidence.orders) for verdict in verdicts):,} orders,"
        f" {sum(len(verdict.evidence.faults) for verdict in verdicts):,} faults."
        f" Slowest to resume: {max(each.slowest for each in recoveries):.1f} s"
        f" ({max(each.by_the_clock for each in recoveries):.1f} s by the clock);"
        f" to catch up: {max(each.caught_up for each in recoveries):.1f} s."
    )


def timeline(evidence):
    """With the clock times of the processes' logs, to be read beside them."""
    for kind, target, began, ended in sorted(evidence.faults, key=lambda fault: fault.began):
        yield f"{datetime.fromtimestamp(began, UTC):%H:%M:%S.%f} {kind} {target} for {ended - began:.1f} s"
