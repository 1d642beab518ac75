"""The platform's client on real sockets: what counts as unsent, and what it takes from the environment."""

import asyncio
import gzip
import os
import socket
import ssl
import struct
import subprocess

import pytest

from tallyhook.doctor.platform import check_credentials
from tallyhook.local.processes import free_port
from tallyhook_shared.platform.client import PlatformClient
from tallyhook_shared.platform.signing import sign_call
from tallyhook_shared.settings.model import Merchant
from tests.harness.raw_server import SEND, SUCCESS, hang_up, response, server


@pytest.fixture(autouse=True)
def _plain_environment(monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("SSL_CERT_")]:
        monkeypatch.delenv(name)


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    """A self-signed certificate, in a folder that OpenSSL can search, and a server's context that shows it."""
    folder = tmp_path_factory.mktemp("certificates")
    new = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out ca.pem -subj /CN=platform"
    for arguments in (f"{new} -addext subjectAltName=IP:127.0.0.1", "rehash ."):
        subprocess.run(["openssl", *arguments.split()], cwd=folder, check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "ca.pem", folder / "key")
    return folder, context


def reset(connection):
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def merchant(url):
    return Merchant(agent_code="SHOP01", secrets=["secret"], platform_url=url, production={})


def outcomes(url, *requests):
    async def call_each():
        client = PlatformClient(merchant(url), lambda: asyncio.sleep(0))
        try:
            return [(await client.call(request)).outcome for request in requests or [SEND]]
        finally:
            await client.close()

    return asyncio.run(call_each())


def test_a_refused_connection_is_unsent_and_the_doctor_calls_it_unreachable():
    url = f"http://127.0.0.1:{free_port()}"
    assert outcomes(url) == ["unsent"]
    (finding,) = check_credentials(merchant(url))
    assert (finding.level, finding.detail.startswith("The platform could not be reached")) == ("problem", True)


def test_a_name_that_does_not_resolve_is_unsent(monkeypatch):
    def no_such_name(*_, **__):
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    monkeypatch.setattr(socket, "getaddrinfo", no_such_name)
    assert outcomes("http://localhost") == ["unsent"]


def test_silence_is_unsent_before_the_handshake_and_unknown_after_it(monkeypatch):
    monkeypatch.setattr("tallyhook_shared.platform.connections.CONNECT_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        address = f"127.0.0.1:{silent.getsockname()[1]}"
        assert outcomes(f"https://{address}") == ["unsent"]
        monkeypatch.setattr("tallyhook_shared.platform.client.CALL_SECONDS", 0.5)
        assert outcomes(f"http://{address}") == ["unknown"]


def test_only_a_trusted_certificate_gets_the_request(certificate, monkeypatch):
    folder, tls = certificate
    with server(response(), response(), reset, tls=tls) as (address, requests):
        assert (outcomes(f"https://{address}"), requests) == (["unsent"], [])
        monkeypatch.setenv("SSL_CERT_DIR", str(folder))
        assert outcomes(f"https://{address}") == ["answered"]
        monkeypatch.delenv("SSL_CERT_DIR")
        monkeypatch.setenv("SSL_CERT_FILE", str(folder / "ca.pem"))
        assert outcomes(f"https://{address}", SEND, SEND) == ["answered", "unknown"]


@pytest.mark.parametrize(
    "reply",
    [
        hang_up,
        reset,
        b"not HTTP\r\n\r\n",
        lambda connection: connection.sendall(response()[:-5]),
        response(b"", "307 Temporary Redirect", "Location: /elsewhere"),
        response(b"not gzip", header="Content-Encoding: gzip"),
        response(SUCCESS + b" " * 2**20),
        response(gzip.compress(SUCCESS + b" " * 2**21), header="Content-Encoding: gzip"),
    ],
    ids=["closed", "reset", "garbage", "cut off", "redirect", "bad gzip", "too long", "too long when unpacked"],
)
def test_a_send_that_had_a_connection_is_unknown_and_is_made_once(reply):
    with server(response(), reply, response()) as (address, requests):
        assert outcomes(f"http://{address}", SEND, SEND) == ["answered", "unknown"]  # on a connection that is reused
    assert len(requests) == 2


def test_no_login_is_taken_from_netrc(tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login name password word\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    with server(response()) as (address, requests):
        assert outcomes(f"http://{address}") == ["answered"]
    assert b"authorization" not in requests[0].lower()


def test_an_array_is_signed_as_the_official_sdk_signs_it():
    users = {"platformUserIds": ["1000000042", "1000000043"]}
    window = {"agentCode": "demo", "timestamp": 1800000000, "startTime": 1799913600000, "endTime": 1800000000000}
    trades = users | window | {"limit": 500, "nonce": "batch-query-1", "symbol": "BTCUSDT"}
    ledger = (
        users | window | {"limit": 500, "nonce": "ledger-query-1", "assetType": "USDT", "changeType": "handling_fee"}
    )
    assert [sign_call(b"test-secret", fields) for fields in (users, trades, ledger)] == [
        "d0294195edf1eb77339155073578ebe450547a2d6dcd7b954469c0ea7548d6de",
        "d9fc669c88915245257021787b00a94fe417f0e9ac4edc33ada63fcd0c18269e",
        "45f5ab7d5260c0aa34890794a65ee55cd5048cb4b69d0ace2d0b2b5d22d61541",
    ]
