"""Running the ingress under uvicorn."""

import os
import tempfile
from contextlib import ExitStack

import uvicorn

KEEP_ALIVE_SECONDS = 75  # longer than a proxy's 60, or it would reuse a connection just as this side closes it
DRAIN_SECONDS = 5  # longer than any request lasts


def serve(host: str, port: int, processes: int, metrics_port: int | None) -> None:
    with ExitStack() as stack:
        if metrics_port is not None:
            _serve_metrics(host, metrics_port, stack.enter_context(tempfile.TemporaryDirectory(prefix="tallyhook-")))
        uvicorn.run(
            "tallyhook_ingress.app:from_environment",
            factory=True,
            host=host,
            port=port,
            workers=processes,
            loop="uvloop",
            http="httptools",
            ws="none",
            log_config=None,
            access_log=False,
            proxy_headers=False,
            server_header=False,
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=DRAIN_SECONDS,
        )


def _serve_metrics(host: str, port: int, folder: str) -> None:
    """Each process counts into a file in `folder`, and this port serves their sum."""
    os.environ["PROMETHEUS_MULTIPROC_DIR"] = folder  # read when prometheus_client is first imported
    from prometheus_client import CollectorRegistry, multiprocess, start_http_server

    registry = CollectorRegistry()
    multiprocess.MultiProcessCollector(registry)  # type: ignore[no-untyped-call]
    start_http_server(port, host, registry)
