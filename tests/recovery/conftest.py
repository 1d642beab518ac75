import pytest

from tallyhook_shared.orders import recovering
from tests.harness.restores import Backup


@pytest.fixture
def back_up(postgres, new_site, new_database, monkeypatch):
    monkeypatch.setattr(recovering, "BATCH", 2)
    return lambda site: Backup(site, postgres, new_site, new_database)
