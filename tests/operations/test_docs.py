"""The runbook and the list of commands leave nothing out."""

import re
from pathlib import Path
from typing import get_args

from typer.main import get_command

from tallyhook.cli.main import app
from tallyhook.operations.actions.engine.case_kinds import KINDS
from tallyhook_shared.domain.cases import CaseKind

ROOT = Path(__file__).parents[2]
RUNBOOK = (ROOT / "docs/runbook.md").read_text()
ENTRIES = dict(re.findall(r"^### `(\w+)`\n(.*?)(?=^#|\Z)", RUNBOOK, re.MULTILINE | re.DOTALL))


def commands(group, prefix=""):
    for name, command in group.commands.items():
        yield from commands(command, f"{name} ") if hasattr(command, "commands") else [prefix + name]


def test_the_runbook_has_a_whole_entry_for_every_case_kind_and_alert():
    alerts = re.findall(r"- alert: (\w+)", (ROOT / "deploy/prometheus/alerts.yaml").read_text())

    assert set(ENTRIES) == {*get_args(CaseKind), *alerts}
    whole = re.compile(r"\w.*\*\*Money at risk:\*\* .+\*\*Do:\*\* .", re.DOTALL)
    assert [name for name, text in ENTRIES.items() if not whole.search(text)] == []


def test_every_command_is_listed_and_the_runbook_names_no_other():
    existing = set(commands(get_command(app)))
    first_cells = re.findall(r"^\| (`(?!tallyhook )[a-z].*?) \|", (ROOT / "docs/commands.md").read_text(), re.MULTILINE)

    assert set(re.findall(r"`(.+?)`", " ".join(first_cells))) == existing
    assert [each for each in re.findall(r"`tallyhook ([^`]+)`", RUNBOOK) if not each.startswith(tuple(existing))] == []


def test_every_kind_of_case_is_in_the_table_and_the_runbook_says_the_same():
    assert set(KINDS) == set(get_args(CaseKind))
    for kind, row in KINDS.items():
        assert "dismiss" in row.actions
        said = f"**Money at risk:** {row.money} **Do:** {row.advice} **Closes:** {row.closes}"
        assert said in " ".join(ENTRIES[kind].split())
