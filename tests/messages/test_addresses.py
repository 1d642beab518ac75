"""URLs are only parsed here. Nothing is sent."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tallyhook_workers.destinations.addresses import Address, UnusableContact

MAIL = "mailto://127.0.0.1:2525?from=alerts@example.com&to={{ contact.it }}"
TELEGRAM = "tgram://123456789:abcdefg_hijklmnop/{{contact.it}}"
SMS = f"twilio://AC{'a' * 32}:{'b' * 32}@15550000000/{{{{ contact.it }}}}"


@pytest.mark.parametrize(
    ("url", "value", "target"),
    [
        (MAIL, " First.Last+6mm@mail.example.com ", "First.Last+6mm@mail.example.com"),
        (MAIL, "o'brien@example.com", "o'brien@example.com"),
        (TELEGRAM, "-1001234", -1001234),
        (SMS, "+1 (555) 123-4567", "+15551234567"),
    ],
)
def test_a_contact_as_people_write_it_is_one_recipient(url, value, target):
    (found,) = Address(url).service_for({"it": value}).targets
    assert target in found


@pytest.mark.parametrize("url", [MAIL, TELEGRAM, SMS])
def test_anything_but_one_recipient_is_unusable(url):
    address = Address(url)
    for first, second in (("a@example.com", "b@example.com"), ("15551234567", "15557654321")):
        for between in (",", ";", " ", "/", "&cc=", "?to=", "%2C", "\r\nBcc: ", "#", ":", "\\"):
            with pytest.raises(UnusableContact):
                address.service_for({"it": first + between + second})
    for value in ("", " ", "..", "A <a@example.com>", "12345" if url == MAIL else "a@example.com"):
        with pytest.raises(UnusableContact):
            address.service_for({"it": value})


@given(st.lists(st.sampled_from(["a@example.com", "b", "cc=", "%2C", *"@.,;&?/#+-_' :"]), max_size=4).map("".join))
def test_no_value_changes_anything_but_the_recipient(value):
    try:
        service = Address(MAIL).service_for({"it": value})
    except UnusableContact:
        return
    assert service.targets == [(False, value.strip())]
    assert (service.smtp_host, service.port, service.cc, service.bcc) == ("127.0.0.1", 2525, set(), set())


@pytest.mark.parametrize(
    ("url", "words"),
    [
        ("{{ contact.url }}", "not the scheme"),
        ("json://{{ contact.host }}/SECRET", "not the scheme"),
        ("json://user:SECRET@127.0.0.1:{{ contact.port }}", "not the scheme"),
        (MAIL + "&pass=SECRET&smtp={{ contact.host }}", "not the scheme"),
        (MAIL + "&{{ contact.option }}=SECRET", "not the scheme"),
        ("json://127.0.0.1/SECRET/{{ data.user_id }}", "only template"),
        ("json://127.0.0.1/SECRET/{{ contact.email }", "only template"),
        ("nothing://SECRET", "does not accept"),
    ],
)
def test_a_url_that_cannot_work_is_named_without_being_quoted(url, words):
    with pytest.raises(ValueError, match=words) as raised:
        Address(url)
    assert "SECRET" not in str(raised.value)
