from tallyhook_shared.ledger.statements import actors_of
from tests.harness import bodies, operators


def test_an_entry_names_the_operator_or_token_that_caused_it_and_a_result_names_nobody(site, commands):
    site.fund("100")
    site.save("DP-1", "IN", "40")
    site.save("WD-1")
    site.deliver(bodies.funds("WD-1"))
    site.reverse("RV-1", "WD-1")
    operators.settle(site, "DP-1", "FAILED")
    commands.load(site, "DP-2,user-1,IN,5,PENDING\n", "--operator", "ana")

    entries = site.sql("SELECT id, kind FROM tallyhook.entries ORDER BY id")
    with site.database.transaction() as connection:
        actors = actors_of(connection, [entry.id for entry in entries])

    token = site.sql("SELECT operator FROM tallyhook.actions WHERE action = 'adjust'")[0].operator
    assert [(entry.kind, actors.get(entry.id)) for entry in entries] == [
        ("adjustment", token),
        ("hold", token),
        ("transfer", None),
        ("hold", token),
        ("release", "on-call"),
        ("import", "ana"),
    ]
