"""Notifications, the queue, orders, the ledger, messages and cases."""

from tallyhook_shared.database.migrate import run_script_beside

revision = "0001"
down_revision = None


def upgrade() -> None:
    run_script_beside(__file__)
