import pytest

from tests.harness import commands as harness

HEADER = "order_no,user_id,direction,amount,status\n"


class Commands:
    """The harness's commands, with a file to import from."""

    run, audit = staticmethod(harness.as_json), staticmethod(harness.audit)

    def __init__(self, folder):
        self.file = folder / "orders.csv"

    def output(self, site, *arguments):
        """The bytes that a command prints without `--json`. It must succeed."""
        result = harness.invoke(site, *arguments)
        assert result.exit_code == 0, result.output
        return result.stdout_bytes

    def load(self, site, rows, *options, env="production", header=HEADER):
        self.file.write_text(header + rows)
        return self.run(site, "orders", "import", self.file, "--env", env, *options)


@pytest.fixture
def commands(tmp_path):
    return Commands(tmp_path)
