import socket

import pytest
from typer.testing import CliRunner

from tallyhook.cli.main import app
from tallyhook_shared.errors import Refused

SETTINGS = {
    "TALLYHOOK_DATABASE_URL": "postgresql://127.0.0.1/unused",
    "TALLYHOOK_BROKER_URL": "redis://127.0.0.1/0",
    "TALLYHOOK_MERCHANTS__SHOP__AGENT_CODE": "SHOP01",
    "TALLYHOOK_MERCHANTS__SHOP__SECRETS": "secret",
    "TALLYHOOK_MERCHANTS__SHOP__PLATFORM_URL": "http://127.0.0.1",
    "TALLYHOOK_MERCHANTS__SHOP__PRODUCTION__API_TOKENS": "t" * 32,
}


@pytest.mark.parametrize("command", ["ingress", "api", "flower", "simulate serve"])
def test_a_taken_port_is_named_before_the_server_starts(command, monkeypatch):
    monkeypatch.setattr("tallyhook_shared.logs.configure_logs", lambda _: None)  # it would outlast the test
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        result = CliRunner().invoke(app, f"{command} --port {port}", env=SETTINGS)
    assert isinstance(result.exception, Refused)
    assert str(result.exception) == f"Cannot listen on 127.0.0.1:{port}: Address already in use."
