import re
import ssl
from pathlib import Path

import pytest
from kombu import Connection

from tallyhook_shared.database.driver import connection_options
from tallyhook_shared.errors import Refused
from tallyhook_shared.settings.sources import read_settings

TOKEN = "a-token-of-at-least-thirty-two-characters"
GOOD = f"""
database_url = "postgresql://tallyhook:hunter2@127.0.0.1:5432/tallyhook"
broker_url = "redis://127.0.0.1:6379/0"

[merchants.shop]
agent_code = "SHOP01"
secrets = ["hunter2", "previous"]
platform_url = "http://127.0.0.1:9000"

[merchants.shop.production]
api_tokens = ["{TOKEN}"]

[merchants.shop.production.destinations.backend]
kind = "http"
url = "http://127.0.0.1:9100/hunter2"
secrets = ["whsec_dGVzdC1zZWNyZXQtZm9yLXRoZS1iYWNrZW5kIQ=="]
"""


@pytest.fixture
def read(tmp_path):
    def read(text=GOOD, encoding="utf-8"):
        (tmp_path / "tallyhook.toml").write_bytes(text.encode(encoding))
        return read_settings(tmp_path / "tallyhook.toml")

    return read


def test_variables_win_over_secret_files_which_win_over_the_file(read, monkeypatch, tmp_path):
    (secrets := tmp_path / "secrets").mkdir()
    (secrets / "TALLYHOOK_MERCHANTS__SHOP__SECRETS").write_text("from-a-file\n")
    (secrets / "TALLYHOOK_MERCHANTS__SHOP__AGENT_CODE").write_text("FILE01\n")
    monkeypatch.setenv("TALLYHOOK_SECRETS_DIR", str(secrets))
    monkeypatch.setenv("TALLYHOOK_MERCHANTS__SHOP__AGENT_CODE", "VAR01")
    monkeypatch.setenv("TALLYHOOK_MERCHANTS__SHOP__SIMULATED__API_TOKENS", f'["{TOKEN}2"]')
    shop = read().merchants["shop"]
    assert (shop.agent_code, shop.keys) == ("VAR01", (b"from-a-file",))
    assert list(shop.environments) == ["production", "simulated"]


def test_the_variables_that_kubernetes_adds_are_ignored(read, monkeypatch):
    for name in ("TALLYHOOK_PORT", "TALLYHOOK_INGRESS_PORT", "TALLYHOOK_FLOWER_SERVICE_HOST"):
        monkeypatch.setenv(name, "tcp://127.0.0.1:80")
    assert read().flower is None


def test_a_file_saved_on_windows_reads_the_same(read):
    assert read(GOOD.replace("\n", "\r\n"), "utf-8-sig") == read()
    with pytest.raises(Refused, match="save it as UTF-8"):
        read(GOOD, "utf-16")


def test_a_secret_reads_the_same_however_it_was_saved(read, monkeypatch, tmp_path):
    clean = read()
    (secrets := tmp_path / "secrets").mkdir()
    file = secrets / "TALLYHOOK_MERCHANTS__SHOP__SECRETS"
    file.write_text('["hunter2", "previous"]\r\n', encoding="utf-8-sig")
    monkeypatch.setenv("TALLYHOOK_SECRETS_DIR", str(secrets))
    monkeypatch.setenv("TALLYHOOK_DATABASE_URL", clean.database_url.get_secret_value() + "\n")
    monkeypatch.setenv("TALLYHOOK_MERCHANTS__SHOP__PRODUCTION__API_TOKENS", TOKEN + "\n")
    assert read() == clean
    file.write_text("hunter2", encoding="utf-16")
    with pytest.raises(Refused, match="not UTF-8"):
        read()


def test_an_empty_table_enables_an_environment(read):
    assert "simulated" in read(GOOD + "[merchants.shop.simulated]\n").merchants["shop"].environments


@pytest.mark.parametrize(
    ("old", "new", "named"),
    [
        ("broker_url", "brokr_url", "brokr_url: is not a setting"),
        ("broker_url", '_env_file = "x"\nbroker_url', "_env_file: is not a setting"),
        ("agent_code", 'walet = "external"\nagent_code', "merchants.shop.walet: is not a setting"),
        ('platform_url = "http://127.0.0.1:9000"', "", "merchants.shop.platform_url: is missing"),
        ("postgresql://", "mysql://", "database_url: must be a URL"),
        ("hunter2@127.0.0.1:5432", "hunter2", "database_url: has no valid host and port"),
        (":5432", ":65536", "database_url: has no valid host and port"),
        (":hunter2@", ":a?hunter2@", "database_url: has no valid host and port. In a login, write @ / ? #"),
        ("127.0.0.1:5432", "db..example", "database_url: has no valid host and port"),
        ("127.0.0.1:5432", "[::1:5432", "database_url: has no valid host and port"),
        ("redis://127.0.0.1:6379", "redis://:hunter2@", "broker_url: has no valid host and port"),
        ("127.0.0.1:6379", "127.0.0.1:6379,127.0.0.2:6379", "broker_url: must name one server"),
        (
            "http://127.0.0.1:9000",
            "http://a:b#hunter2@127.0.0.1",
            "platform_url: has no valid host and port. In a login, write @ / ? #",
        ),
        ("http://127.0.0.1:9000", "127.0.0.1:9000", "platform_url: must be a URL"),
        (":hunter2@", ":a@hunter2@", "database_url: has no valid host and port. In a login, write @ / ? #"),
        (":hunter2@", ":12/hunter2@", "database_url: has no valid host and port. In a login, write @ / ? #"),
        ("6379/0", "6379/hunter2", "broker_url: must end in the number"),
        ("6379/0", "6379/0?password=hunter2", "broker_url: has an unknown option"),
        ("6379/0", "6379/0?ssl_cert_reqs=required", "broker_url: has an unknown option"),
        ("redis://127.0.0.1:6379/0", "rediss://127.0.0.1/0?ssl_hunter2=1", "broker_url: has an unknown option"),
        ("redis://127.0.0.1:6379/0", "rediss://127.0.0.1/0?ssl_cert_reqs=hunter2", "broker_url: has an unknown option"),
        ('["hunter2", "previous"]', "[]", "merchants.shop.secrets:"),
        (TOKEN, "hunter2", "merchants.shop.production.api_tokens.0:"),
        ("whsec_dGVz", "whsec_hunter2!", "destinations.backend.secrets.0: must be whsec_"),
        ('kind = "http"', 'kind = "http"\ntypes = ["orders"]', "destinations.backend.types"),
        (
            "[merchants.shop.production]\n",
            f'[merchants.shop.simulated]\napi_tokens = ["{TOKEN}"]\n[merchants.shop.production]\n',
            "used for two",
        ),
        ('"previous"]', '"previous"', "not valid TOML"),
    ],
)
def test_a_mistake_is_named_without_its_value(read, old, new, named):
    with pytest.raises(Refused, match=re.escape(named)) as refusal:
        read(GOOD.replace(old, new))
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("5432/tallyhook", "5432/tallyhook?connect_timeout=2s", "bad value for connect_timeout"),
        ("5432/tallyhook", "5432/tallyhook?pgbouncer=true", 'invalid URI query parameter: "pgbouncer"'),
        (
            "5432/tallyhook",
            "5432/tallyhook?sslmode",
            'missing key/value separator "=" in URI query parameter: "sslmode"',
        ),
        ("5432/tallyhook", "5432/tallyhook?options=-c%20jit=off", "extra key/value separator"),
        ("5432/tallyhook", "5432/tallyhook?password=hunter2%", "invalid percent-encoded token"),
        (":hunter2@", ":a hunter2@", "a space as %20"),
        (":hunter2@", ":100%hunter2@", "write % as %25"),
        (":hunter2@", ":%ffhunter2@", "write % as %25"),
    ],
)
def test_a_url_that_the_driver_refuses_is_explained_without_its_password(read, old, new, cause):
    url = read(GOOD.replace(old, new)).database_url.get_secret_value()
    with pytest.raises(Refused, match=re.escape(cause)) as refusal:
        connection_options(url)
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize("password", ["a[b", "[ab]", "a]b;c", "a:b!$&'()*+,=~", "密码"])
def test_a_password_reaches_both_drivers_as_it_was_typed(read, password):
    settings = read(GOOD.replace(":hunter2@", f":{password}@").replace("redis://", f"REDIS://:{password}@"))
    assert connection_options(settings.database_url.get_secret_value())["password"] == password
    assert Connection(settings.broker_url.get_secret_value()).password == password


@pytest.mark.parametrize("address", ["", "%2Fvar%2Frun%2Fpostgresql", "[::1]:5432", "my_db.example.", "u@"])
def test_every_form_of_address_that_libpq_takes_is_accepted(read, address):
    url = f"postgresql://{address}/tallyhook?user=me@server"
    written = GOOD.replace("postgresql://tallyhook:hunter2@127.0.0.1:5432/tallyhook", url)
    assert read(written).database_url.get_secret_value() == url


def test_choices_are_read_in_any_letter_case(read, monkeypatch):
    def with_choices(case):
        monkeypatch.setenv("TALLYHOOK_MERCHANTS__SHOP__WALLET", case("external"))
        monkeypatch.setenv("TALLYHOOK_MERCHANTS__SHOP__PRODUCTION__TOKENS__BI__SCOPES", case('["read", "users"]'))
        return read(
            f'log_level = "{case("warning")}"'
            + GOOD.replace('"http"', f'"{case("http")}"\ntypes = ["{case("order.updated")}"]')
            + f'[merchants.shop.production.tokens.bi]\nsecrets = ["{TOKEN}X"]\n'
            + f'[operators.Dana]\npassword_hash = "$argon2X"\nrole = "{case("viewer")}"'
        )

    assert with_choices(str.upper) == with_choices(str.title) == with_choices(str.lower)
    assert with_choices(str.upper).tokens[-1].secret.get_secret_value() == f"{TOKEN}X"


def test_a_list_of_database_hosts_is_accepted(read):
    assert read(GOOD.replace("127.0.0.1:5432", "127.0.0.1:5432,127.0.0.2:5433")).database_url


def test_the_tls_options_of_redis_reach_its_client(read):
    url = "rediss://127.0.0.1/0?ssl_cert_reqs=required&ssl_ca_certs=%2Fca.pem"
    accepted = read(GOOD.replace("redis://127.0.0.1:6379/0", url)).broker_url.get_secret_value()
    assert Connection(accepted).ssl == {"ssl_cert_reqs": ssl.CERT_REQUIRED, "ssl_ca_certs": "/ca.pem"}


def test_no_secret_shows_when_the_settings_are_printed(read):
    proxy = "http://egress:hunter2@127.0.0.1:3128"
    settings = read(GOOD.replace("agent_code", f'proxy = "{proxy}"\nagent_code'))
    assert settings.merchants["shop"].proxy.get_secret_value() == proxy
    assert "hunter2" not in repr(settings)


def test_the_example_in_the_docs_is_valid(read):
    page = (Path(__file__).parents[2] / "docs/settings.md").read_text()
    example = re.search(r"```toml\n(.*?)```", page, re.DOTALL)[1]
    assert read(example.replace("replace-with", "replaced-with")).merchants["shop"].agent_code == "SHOP01"


def test_a_command_gives_one_line_for_a_wrong_setting(site):
    done = site.run("ingress", env={"TALLYHOOK_MERCHANTS__SHOP__WALLET": "paper"})
    assert done.returncode == 1
    assert re.fullmatch(r"tallyhook: wrong settings: merchants\.shop\.wallet: .*\n", done.stderr)
