"""Callbacks that wait to be booked, and traps for their booking."""

from tests.harness import bodies


def receive(site, *numbers):
    for number in numbers:
        site.save(number, amount="25.5", user_id=number)
        assert site.send(bodies.funds(number, agentUserId=number)).status_code == 202


def booked(site):
    return sorted(row.user_id for row in site.sql("SELECT user_id FROM tallyhook.entries"))


def on_entry_for(site, user, statement):
    """Makes Postgres run `statement` when this user's entry is written."""
    site.sql(
        f"""
        CREATE FUNCTION trap() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN {statement}; RETURN NEW; END $$;
        CREATE TRIGGER trap BEFORE INSERT ON tallyhook.entries FOR EACH ROW WHEN (NEW.user_id = '{user}')
            EXECUTE FUNCTION trap()
        """
    )
