"""The commands that run the whole service on this machine."""

import os
import signal
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated

import typer

from tallyhook.local.errors import LocalError

Folder = Annotated[Path, typer.Option(help="Where the data, logs and generated settings are kept.", file_okay=False)]


def up(folder: Folder = Path(".tallyhook")) -> None:
    """Run everything on this machine, with a Postgres and a Redis of its own, until Ctrl-C.

    It serves the merchants of TALLYHOOK_CONFIG or, without that, a sample merchant on the simulator.
    """
    # Imported here, so that no other command pays for it at start.
    from tallyhook.local.stack import USUAL_PORTS, Stack
    from tallyhook.local.welcome import welcome

    config = os.environ.get("TALLYHOOK_CONFIG")
    stack = Stack(folder, config=Path(config) if config else None, ports=USUAL_PORTS, environ=os.environ)
    with suppress(KeyboardInterrupt), foreground():
        typer.echo("Starting Postgres, Redis and Tallyhook...", err=True)
        with stack:
            typer.echo(welcome(stack))
            try:
                stack.supervise(lambda news: typer.echo(news, err=True))
            except KeyboardInterrupt:
                typer.echo("\nStopping. The data is kept.", err=True)


def demo() -> None:
    """Watch callbacks become money, on the real processes and the simulator. It checks each step, and then ends."""
    from tallyhook.local.demo import run_demo

    with foreground():
        run_demo(typer.echo)


@contextmanager
def foreground() -> Iterator[None]:
    """Make SIGTERM and a closed terminal unwind like Ctrl-C, and end a failure with one message."""
    numbers = [signal.SIGINT, signal.SIGTERM]
    if signal.getsignal(signal.SIGHUP) is not signal.SIG_IGN:  # `nohup` must keep its meaning.
        numbers.append(signal.SIGHUP)
    before = {number: signal.signal(number, signal.default_int_handler) for number in numbers}
    try:
        yield
    except (LocalError, OSError) as error:
        typer.echo(f"tallyhook: {error}", err=True)
        raise typer.Exit(1) from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
