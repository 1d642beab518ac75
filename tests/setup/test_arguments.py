import os

import pytest

from tallyhook.cli.main import main

LATIN_1 = os.fsdecode(b"caf\xe9")


def exit_of(monkeypatch, *arguments):
    monkeypatch.setattr("sys.argv", ["tallyhook", *arguments])
    with pytest.raises(SystemExit) as ended:
        main()
    return ended.value.code


@pytest.mark.parametrize("command", ["orders show", "messages list --order", "destinations test backend --user"])
def test_an_argument_that_is_not_utf8_gives_one_line(command, monkeypatch):
    assert exit_of(monkeypatch, *command.split(), LATIN_1) == r"tallyhook: an argument is not UTF-8 text: caf\udce9"


def test_a_file_is_imported_whatever_its_name(site, monkeypatch, tmp_path):
    (file := tmp_path / LATIN_1).write_text("order_no,user_id,direction,amount,status\nWD-1,user-1,OUT,5,SUCCESS\n")
    monkeypatch.setattr(os, "environ", dict(site.env))
    assert exit_of(monkeypatch, "orders", "import", str(file), "--env", "production", "--operator", "oncall") == 0
    assert site.sql("SELECT order_no FROM tallyhook.orders") == [("WD-1",)]
