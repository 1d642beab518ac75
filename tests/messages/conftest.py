import json
from email import message_from_bytes, policy

import pytest
from aiosmtpd.controller import Controller
from typer.testing import CliRunner

from tallyhook.cli.main import app
from tallyhook.local.processes import free_port


class Mailbox:
    """A real SMTP server. `refusals` maps an address to the answer that it gets."""

    def __init__(self):
        self.port = free_port()
        self.mails = []
        self.refusals = {}

    def destination(self, to="{{ contact.email }}", **settings):
        return {"kind": "apprise", "url": f"mailto://127.0.0.1:{self.port}?from=alerts@example.com&to={to}", **settings}

    @property
    def recipients(self):
        return sorted(address for mail in self.mails for address in mail.recipients)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.refusals:
            envelope.rcpt_tos.append(address)
        return self.refusals.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        mail = message_from_bytes(envelope.content, policy=policy.default)
        mail.recipients = envelope.rcpt_tos
        mail.text = mail.get_body(("plain", "html")).get_content().replace("\r\n", "\n").strip()
        self.mails.append(mail)
        return "250 OK"


@pytest.fixture
def mailbox():
    mailbox = Mailbox()
    server = Controller(mailbox, hostname="127.0.0.1", port=mailbox.port, server_hostname="localhost")
    server.start()
    yield mailbox
    server.stop()


@pytest.fixture
def site_with(new_site):
    """A site with these destinations beside `backend`, which None takes away."""

    def site_with(database_url=None, **destinations):
        site = new_site(database_url=database_url, shop={"production": {"destinations": destinations}})
        site.states = lambda name: [
            row.state
            for row in site.sql("SELECT state FROM tallyhook.messages WHERE destination = %s ORDER BY id", name)
        ]
        site.save_contact = lambda user="user-1", **values: site.api(
            "PUT", f"/users/{user}/contact", values
        ).raise_for_status()
        site.command = lambda *words, **options: CliRunner().invoke(app, list(map(str, words)), env=site.env, **options)

        def read(*words):
            result = site.command(*words, "--json")
            assert result.exit_code == 0, (result.output, result.exception)
            return json.loads(result.stdout)

        site.read = read
        return site

    return site_with
