"""The checks on whether this database may act: recovery, and the settings that its data was made under."""

from collections.abc import Iterator

from tallyhook.doctor.findings import Finding, ok, problem
from tallyhook.doctor.judgements import judge_recovery
from tallyhook_shared.database.transactions import Database
from tallyhook_shared.recovery import bound_settings, gate
from tallyhook_shared.settings.model import Settings

_UNSEEN = (
    "Nothing shows that this database is a copy or an earlier state. These cannot be seen, and need "
    "`tallyhook after-restore`: a snapshot under 5 minutes old, a copy of a cleanly stopped server, a backup made "
    "by 0.2.0, a failover that lost commits in spite of lossless_failover, and a snapshot on a host that keeps "
    "unlogged tables through a crash, as Aurora does."
)


def check_recovery(settings: Settings, database: Database) -> Iterator[Finding]:
    with database.transaction() as connection:
        recovery, changes = gate.read(connection, settings), bound_settings.find_changes(connection, settings)
    yield judge_recovery(recovery) if recovery else ok(_UNSEEN)
    for change in changes:
        yield problem(change.detail, "Put it back, or run `tallyhook accept-settings`: no API or worker starts so.")
