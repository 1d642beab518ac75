import pytest

from tallyhook.local import binaries


def test_the_postgres_that_was_fetched_for_new_data_also_serves_that_data(tmp_path, monkeypatch):
    (fetched := tmp_path / "postgresql/bin").mkdir(parents=True)
    (fetched / "postgres").write_text("#!/bin/sh\necho 'postgres (PostgreSQL) 99.1'\n")
    (fetched / "postgres").chmod(0o755)
    (fetched / "initdb").touch()
    (fetched.parent / ".complete").touch()
    monkeypatch.setattr(binaries, "cache_folder", lambda: tmp_path)
    monkeypatch.setattr(binaries, "unprivileged", dict)
    monkeypatch.setattr(binaries, "install", lambda *_: pytest.fail("fetched a second time"))
    assert binaries.postgres_bin(99) == fetched
