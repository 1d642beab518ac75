"""Imports, audits and restores."""

from tallyhook_shared.database.migrate import run_script_beside

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    run_script_beside(__file__)
