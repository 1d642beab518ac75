import pytest
from typer.testing import CliRunner

from tallyhook.cli.main import app


@pytest.fixture
def tallyhook():
    """Runs a command for a site, in this process. A refusal is raised."""

    def run(site, *arguments):
        return CliRunner().invoke(app, list(map(str, arguments)), env=site.env, catch_exceptions=False)

    return run
