"""The commands, run in this process against a site."""

import json

import pytest
from typer.testing import CliRunner

from tallyhook.cli.main import app
from tallyhook_shared.errors import Refused


class Commands:
    def __init__(self, site):
        self.site = site

    def invoke(self, *arguments, input=None):
        return CliRunner().invoke(app, list(map(str, arguments)), env=self.site.env, input=input)

    def __call__(self, *arguments, input=None):
        result = self.invoke(*arguments, input=input)
        if result.exception and not isinstance(result.exception, SystemExit):
            raise result.exception
        assert result.exit_code == 0, result.output
        return result.output

    def json(self, *arguments):
        return json.loads(self(*arguments, "--json"))

    def act(self, *arguments, **options):
        return self(*arguments, "--reason", "checked with the platform", "--operator", "on-call", **options)

    def refusal(self, *arguments):
        with pytest.raises(Refused) as refused:
            self.act(*arguments)
        return refused.value.message

    def case(self, kind):
        (case,) = self.json("cases", "list", "--kind", kind)["items"]
        return case["id"]


@pytest.fixture
def cli(site):
    return Commands(site)
