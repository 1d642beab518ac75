"""Checks that Redis allows what Celery does, and that no other program has queues of the same names in it."""

import re
from collections.abc import Iterator

import redis

from tallyhook.doctor.judgements import Finding, advice, ok, problem
from tallyhook_shared.queue import broker
from tallyhook_shared.queue.lanes import LANES
from tallyhook_shared.queue.wakeups import CeleryApp, describe_error
from tallyhook_shared.settings.model import Settings
from tallyhook_shared.text import printable

_REPLY_SECONDS = 2
_OWN_WORKER = re.compile(rf"(all|{'|'.join(LANES)})[a-z+]*\.[0-9]+@")
_MOVE = "Give Tallyhook a Redis database of its own, by another number at the end of broker_url."


def why_unusable(settings: Settings) -> str | None:
    return broker.why_unusable(settings.broker_url.get_secret_value())


def check_redis(settings: Settings) -> Iterator[Finding]:
    if why := why_unusable(settings):
        action = "Correct Redis or broker_url. Nothing is lost meanwhile, and `tallyhook run-due` needs no Redis."
        yield problem(f"Redis cannot be used: {why.rstrip('.')}.", action)
        return
    url = settings.broker_url.get_secret_value()
    yield from [*_foreign_items(url), *_foreign_workers(url)] or [ok("Redis answers, and allows what Celery does.")]


def _foreign_items(url: str) -> Iterator[Finding]:
    try:
        if lanes := broker.shared_lanes(url):
            yield problem(
                f"Another program's tasks are in: {', '.join(lanes)}. Workers stop when they meet one.", _MOVE
            )
    except redis.ResponseError as error:
        yield advice(
            f"The queues cannot be searched for another program's tasks: {describe_error(error)}.", "Allow LRANGE."
        )


def _foreign_workers(url: str) -> Iterator[Finding]:
    with CeleryApp(url) as app, app.connection_for_write() as connection:
        replies = app.control.inspect(timeout=_REPLY_SECONDS, connection=connection).active_queues() or {}
    for name, queues in replies.items():
        if not _OWN_WORKER.match(name) and (lanes := [queue["name"] for queue in queues if queue["name"] in LANES]):
            yield problem(f"Another program's worker, {printable(name, 100)}, consumes: {', '.join(lanes)}.", _MOVE)
