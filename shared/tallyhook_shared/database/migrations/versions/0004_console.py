"""The console's logins."""

from tallyhook_shared.database.migrate import run_script_beside

revision = "0004"
down_revision = "0003"


def upgrade() -> None:
    run_script_beside(__file__)
