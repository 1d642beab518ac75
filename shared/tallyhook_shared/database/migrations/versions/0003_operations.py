"""What operators' commands, reports and metrics read."""

from tallyhook_shared.database.migrate import run_script_beside

revision = "0003"
down_revision = "0002"


def upgrade() -> None:
    run_script_beside(__file__)
