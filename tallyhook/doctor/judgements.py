"""Findings, and when a state counts as trouble. The doctor and the console's verdict both judge by these.

The times at which something is a problem are those of the alerts, without the minutes before an alert fires.
"""

from datetime import timedelta
from typing import Literal, NamedTuple

from tallyhook_shared.domain.recovery import NEXT_STEP, Recovery
from tallyhook_shared.orders.sending import Pause
from tallyhook_shared.queue.channels import Channel
from tallyhook_shared.queue.lanes import Lane

SILENT_SCHEDULER_SECONDS = 60
SLOW_SECONDS = 30  # longer than a lease, so that one worker's crash is no cause
STALLED_SECONDS: dict[Lane, int] = {"funds": 120, "warnings": 20, "platform": 120, "messages": 120}

_NOTICEABLE_DRIFT_SECONDS = 5
_HARMFUL_DRIFT_SECONDS = 60  # a fifth of what a signature allows, and a clock that is this far off is not being set


class Finding(NamedTuple):
    level: Literal["ok", "advice", "problem", "skipped"]
    detail: str
    action: str | None = None


def ok(detail: str) -> Finding:
    return Finding("ok", detail)


def advice(detail: str, action: str) -> Finding:
    """A finding about something that works, and could be safer."""
    return Finding("advice", detail, action)


def problem(detail: str, action: str) -> Finding:
    return Finding("problem", detail, action)


def judge_clock(whose: str, theirs: float, asked_at: float, answered_at: float) -> Finding:
    """Compare another clock with ours. It was read between our two readings, so a slow answer is no drift."""
    ahead = max(0, asked_at - theirs) or min(0, answered_at - theirs)
    if abs(ahead) < _NOTICEABLE_DRIFT_SECONDS:
        return ok(f"This machine's clock agrees with {whose}.")
    return (advice if abs(ahead) < _HARMFUL_DRIFT_SECONDS else problem)(
        f"This machine's clock is {abs(ahead):.0f} s {'ahead of' if ahead > 0 else 'behind'} {whose}.",
        "Set the clocks by NTP. At 300 s from the platform's, every callback and every call is refused.",
    )


def judge_scheduler(heartbeat_age: timedelta | None) -> Finding:
    action = "Start `tallyhook scheduler`. Retries, queries and periodic jobs wait for it."
    if heartbeat_age is None:
        return problem("No scheduler has ever run.", action)
    if (seconds := heartbeat_age.total_seconds()) > SILENT_SCHEDULER_SECONDS:
        return problem(f"No scheduler has run for {seconds:,.0f} s.", action)
    return ok(f"A scheduler ran {seconds:.0f} s ago.")


def judge_lane(lane: Lane, waited: float) -> Finding:
    """Judge a lane by the seconds for which work that a worker could start has been due."""
    if waited <= min(SLOW_SECONDS, STALLED_SECONDS[lane]):
        return ok(f"The {lane} lane is not late.")
    level = problem if waited > STALLED_SECONDS[lane] else advice
    action = "Read the log of its workers. Restart them if they are idle, and add more if they are busy."
    return level(f"Work in the {lane} lane has been due for {waited:,.0f} s.", action)


def judge_destination(name: str, channel: Channel | None, has_work: bool) -> Finding:
    if channel and channel.paused:
        return advice(f"{name} is paused, and its messages wait.", "Run `tallyhook destinations resume`.")
    action = "Bring it back, or correct its settings. Its messages are retried for three days."
    return _judge_calls(name, channel, has_work, action)


def judge_platform(label: str, channel: Channel | None, has_work: bool) -> Finding:
    action = (
        "`tallyhook doctor` tells the network from the credentials. If the platform is down, wait. "
        "Do not settle orders because they timed out."
    )
    return _judge_calls(f"The platform for {label}", channel, has_work, action)


def judge_recovery(recovery: Recovery) -> Finding:
    return problem(recovery.summary, NEXT_STEP)


def judge_pause(label: str, pause: Pause) -> Finding:
    """Judge a pause. In production it is a problem, intended or not, since users' orders fail meanwhile."""
    return (problem if pause.environment == "production" else advice)(
        f"Sending for {label} ({pause.environment}) was paused by {pause.paused_by} "
        f"at {pause.paused_at:%Y-%m-%d %H:%M:%S %Z}: {pause.reason}",
        "An order that waits 10 minutes fails. Cancel any bad ones, "
        f"then run `tallyhook sending resume --merchant {label} --env {pause.environment}`.",
    )


def _judge_calls(name: str, channel: Channel | None, has_work: bool, action: str) -> Finding:
    """Judge a target by its calls. With no work left, no success can end a run of failures, so it is only advice."""
    if channel is None:
        return ok(f"{name} is set up, and has not been called yet.")
    if (since := channel.breaker.failing_since) is None:
        return ok(f"{name} is not failing.")
    level = problem if channel.breaker.is_down and has_work else advice
    return level(f"{name} has failed since {since:%Y-%m-%d %H:%M:%S %Z}: {channel.breaker.last_error}", action)
