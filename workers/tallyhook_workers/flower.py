"""Flower, set up so that it is safe to open: a login, read-only, and a bounded list of tasks."""

import signal
import sys

from flower.app import Flower
from flower.options import options
from flower.urls import settings as tornado_settings

from tallyhook_shared.errors import Refused
from tallyhook_shared.queue.wakeups import celery_app
from tallyhook_shared.settings.model import Settings


def run_flower(settings: Settings, host: str, port: int) -> None:
    if settings.flower is None:
        raise Refused("INVALID_SETTINGS", "Flower needs a login: set flower.username and flower.password")
    options.address, options.port = host, port
    options.basic_auth = [f"{settings.flower.username}:{settings.flower.password.get_secret_value()}"]
    options.read_only = True
    options.max_tasks = 10_000
    options.purge_offline_workers = 600  # a worker's name holds its process id, so each restart leaves one behind
    options.tasks_columns = "name,uuid,state,result,received,runtime,worker"
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
    app = Flower(capp=celery_app(settings.broker_url.get_secret_value()), options=options, **tornado_settings)
    app.start_http_server()
    try:
        app.start()
    finally:
        app.stop()
