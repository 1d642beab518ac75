"""A circuit breaker. While calls keep failing, it lets through only one probe at a time, at most 10 s apart."""

from dataclasses import dataclass
from datetime import datetime, timedelta

DOWN_AFTER = timedelta(minutes=1)
_TRIP_AFTER_FAILURES = 20
LONGEST_PROBE_INTERVAL = 10


@dataclass
class CircuitBreaker:
    now: datetime
    failures: int  # since the last success
    failing_since: datetime | None
    last_error: str | None

    @property
    def is_down(self) -> bool:
        return self.failing_since is not None and self.now - self.failing_since >= DOWN_AFTER

    @property
    def half_open(self) -> bool:
        """Whether it has tripped, so that every call is a probe."""
        return self.is_down or self.failures >= _TRIP_AFTER_FAILURES

    @property
    def probe_interval(self) -> float:
        """The seconds from one call to the next; 0 unless it has tripped."""
        if not (self.failing_since and self.half_open):
            return 0
        return min(LONGEST_PROBE_INTERVAL, max(1, (self.now - self.failing_since).total_seconds() / 2))

    def record_failures(self, count: int, error: str) -> None:
        self.record_item_failures(count, error)
        self.failing_since = self.failing_since or self.now

    def record_item_failures(self, count: int, error: str) -> None:
        """Count failures that may be the items' own fault. They do not start the minute after which it is down."""
        self.failures += count
        self.last_error = error

    def reset(self) -> None:
        self.failures, self.failing_since = 0, None
