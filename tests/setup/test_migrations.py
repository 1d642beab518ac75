from contextlib import closing

import pytest

from tallyhook_shared.database.driver import SCHEMA_VERSION
from tallyhook_shared.database.migrate import migrate
from tallyhook_shared.database.statements import execute
from tallyhook_shared.database.transactions import Database
from tallyhook_shared.errors import Unavailable


def test_migrating_from_two_places_at_once_is_safe_and_stays_in_its_schema(new_site, new_database):
    site = new_site(database_url=new_database(empty=True))
    children = [site.start("migrate"), site.start("migrate")]
    for child in children:
        child.finish()
    assert sorted("already" in child.log.read_text() for child in children) == [False, True]
    assert migrate(site.database) == (SCHEMA_VERSION, SCHEMA_VERSION)
    schemas = site.sql("SELECT DISTINCT schemaname FROM pg_stat_user_tables")
    assert schemas == [("tallyhook",)]


def test_a_missing_schema_is_named_and_a_newer_one_is_used(new_database, site):
    with closing(Database(new_database(empty=True))) as empty, pytest.raises(Unavailable, match="tallyhook migrate"):
        empty.check()
    site.sql("UPDATE tallyhook.alembic_version SET version_num = '9999'")
    assert migrate(site.database) == (9999, 9999)
    assert site.save("WD-1")["status"] == "PENDING"


def test_every_transaction_is_durable_whatever_the_default_and_leaves_no_session_state(new_database):
    with closing(Database(new_database() + "?options=-csynchronous_commit%3Doff", connections=1)) as database:
        with database.transaction() as connection:
            assert execute(connection, "SHOW synchronous_commit").scalar() == "on"
        with database.engine.connect() as connection:
            assert execute(connection, "SHOW synchronous_commit").scalar() == "off"
            assert execute(connection, "SHOW statement_timeout").scalar() == "0"
