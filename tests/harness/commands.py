"""Running `tallyhook` commands for a site, in the test's own process."""

import json
from unittest.mock import patch

from structlog.testing import capture_logs
from typer.testing import CliRunner

from tallyhook.cli.main import app


def invoke(site, *arguments, input=None):
    """Gives the result, with `exit_code`, `stdout` and `output`. A refusal is raised."""
    # Configuring the logs would tie the whole process's to a stream that closes with the command.
    with capture_logs(), patch("tallyhook_shared.logs.configure_logs"):
        return CliRunner().invoke(app, list(map(str, arguments)), input, env=site.env, catch_exceptions=False)


def as_json(site, *arguments):
    """Gives what a command prints with `--json`, and its `exit_code`."""
    result = invoke(site, *arguments, "--json")
    return {**json.loads(result.stdout), "exit_code": result.exit_code}


def audit(site, *options):
    """Gives an audit's report, with each order's finding under `found`."""
    report = as_json(site, "orders", "audit", *options)
    return report | {"found": {each["order_no"]: each["finding"] for each in report["findings"]}}


def decide(site, *arguments):
    """Runs a command that takes a decision, which must succeed, and gives its output."""
    result = invoke(site, *arguments, "--reason", "ticket 4711", "--operator", "on-call", "--yes")
    assert result.exit_code == 0, result.output
    return result.stdout
