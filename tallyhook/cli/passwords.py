"""Making an operator's password hash."""

import sys

import typer

from tallyhook_shared.errors import Refused

app = typer.Typer()

SHORTEST, LONGEST = 12, 1000


@app.command()
def hash_password() -> None:
    """Print a `password_hash` for a console operator. Asks for the password, or reads one line from a pipe."""
    from argon2 import PasswordHasher

    if sys.stdin.isatty():
        password = typer.prompt("Password", hide_input=True, confirmation_prompt=True, err=True)
    else:
        password = sys.stdin.buffer.readline(5 * LONGEST).decode("utf-8-sig", "surrogateescape").rstrip("\r\n")
    if not (SHORTEST <= len(password) <= LONGEST and password.isprintable()):
        raise Refused("INVALID_PASSWORD", f"a password must be {SHORTEST} to {LONGEST:,} printable characters of UTF-8")
    typer.echo(PasswordHasher().hash(password))
