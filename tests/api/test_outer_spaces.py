"""A name with outer white space would be the double of another. None comes to be, and a stored one stays usable."""

import pytest

from tests.harness import releases

ADJUSTMENT = {"reference": "R1", "user_id": "u", "amount": "5", "reason": "by card"}
ORDER = {"order_no": "WD-1", "user_id": "u", "direction": "OUT", "amount": "1", "submit": False}


@pytest.mark.parametrize("space", [" ", "\t", "\n", "\u00a0", "\u3000", "\u200b"])
def test_a_new_reference_user_or_number_with_outer_white_space_is_refused(site, space):
    site.post("/adjustments", ADJUSTMENT)
    requests = [
        ("/adjustments", ADJUSTMENT | {"reference": f"R1{space}"}),
        ("/adjustments", ADJUSTMENT | {"reference": "R2", "user_id": f"{space}u"}),
        ("/orders", ORDER | {"user_id": f"u{space}"}),
        ("/orders", ORDER | {"order_no": f"WD-1{space}"}),
    ]
    assert {site.api("POST", path, body).status_code for path, body in requests} == {422}
    assert [site.api("PUT", path, {}).status_code for path in ("/users/%20u", "/users/u%20/contact")] == [422, 422]
    assert (site.sql("SELECT user_id, available FROM tallyhook.balances"), site.platform.calls()) == ([("u", 5)], [])


def test_what_the_last_release_stored_with_outer_spaces_stays_readable_and_usable(site):
    stored = ADJUSTMENT | {"reference": "R1 ", "user_id": " u"}
    site.api_url = site.serve("api", env=releases.LAST.environment()).url
    site.post("/adjustments", stored)
    del site.api_url

    assert site.api("POST", "/adjustments", stored).status_code == 200
    site.fund("1", " u")
    site.save("DP-1", "IN", "2", user_id=" u")
    assert [site.api("PUT", path, {}).status_code for path in ("/users/%20u", "/users/%20u/contact")] == [200, 200]
    assert site.balance(" u") == ("4", "2")
