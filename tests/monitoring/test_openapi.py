import pytest
import schemathesis
from hypothesis import Phase, given, settings
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi import checks

from tallyhook.api.app import create_app
from tallyhook.api.operations import OPERATIONS
from tests.harness import bodies
from tests.harness.servers import serving
from tests.harness.site import TOKENS

HEADERS = {"Authorization": f"Bearer {TOKENS['production']}"}
CONFORMS = [
    not_a_server_error,
    checks.status_code_conformance,
    checks.content_type_conformance,
    checks.response_schema_conformance,
]


@pytest.fixture
def document(site):
    """As served, except that an answer with a field which it does not describe is wrong too."""
    document = site.http.get(f"{site.api_url}/openapi.json").raise_for_status().json()
    for model in document["components"]["schemas"].values():
        model["additionalProperties"] = False
    return document


def test_the_document_is_valid_and_has_every_route(document):
    schemathesis.openapi.from_dict(document).validate()

    described = {(method.upper(), path) for path, methods in document["paths"].items() for method in methods}
    assert described >= {(operation.method, f"/v1/{{env}}{operation.path}") for operation in OPERATIONS}


def test_every_operation_really_answers_with_the_fields_that_it_describes(site, document):
    schema = schemathesis.openapi.from_dict(document)
    seen = set()

    def call(method, path, body=..., **names):
        operation = schema[f"/v1/{{env}}{path}"][method]
        content = {} if body is ... else {"body": body, "media_type": "application/json"}
        case = operation.Case(path_parameters={"env": "production", **names}, **content)
        response = case.call_and_validate(base_url=site.api_url, headers=HEADERS, checks=CONFORMS)
        assert response.status_code < 300, response.text
        assert response.json().get("items", True), "an empty list shows nothing of its items"
        seen.add((method, path))

    order = {"user_id": "user-1", "direction": "OUT", "submit": False}
    call("POST", "/adjustments", {"reference": "r", "user_id": "user-1", "amount": "10.50", "reason": "a deposit"})
    call("POST", "/orders", {"order_no": "out-1", "amount": "25.5", **order})
    call("POST", "/orders", {"order_no": "all-1", "transfer_all": True, **order})
    site.deliver(bodies.funds("out-1"), bodies.funds("out-1", "FAILED"), bodies.warning(1))
    call("POST", "/reversals", {"order_no": "undo-1", "original_order_no": "out-1", "reason": "no", "submit": False})
    call("GET", "/orders")
    for order_no in ("all-1", "undo-1"):
        call("GET", "/orders/{order_no}", order_no=order_no)
        call("POST", "/orders/{order_no}/abandon", {"reason": "refused"}, order_no=order_no)
    call("GET", "/users/{user_id}/balances", user_id="user-1")
    call("GET", "/users/{user_id}/entries", user_id="user-1")
    call("PUT", "/users/{user_id}/contact", {"email": "user@example.com"}, user_id="user-1")
    call("GET", "/notifications")
    call("GET", "/notifications/{key}", key=site.get("/notifications")["items"][-1]["key"])
    call("GET", "/cases")

    assert seen == {(operation.method, operation.path) for operation in OPERATIONS}


def test_generated_requests_get_only_described_answers_and_invalid_ones_are_refused(site, document):
    for methods in document["paths"].values():
        for operation in methods.values():
            for parameter in operation.get("parameters", ()):
                if parameter["name"] == "env":
                    parameter["schema"]["enum"] = ["production"]
    app = create_app(site.settings, site.database)
    app.state.is_draining = lambda: True  # which cuts every `?wait=` short
    url = site.enter_context(serving(app))
    schema = schemathesis.openapi.from_dict(document)
    statuses = set()

    def send(case):
        response = case.call_and_validate(
            base_url=url, headers=HEADERS, checks=[*CONFORMS, checks.negative_data_rejection]
        )
        statuses.add(response.status_code)

    def send_as_it_is_and_tidied(case):
        """Few random names are printable, and only a request that is accepted gets as far as the database."""
        send(case)
        if isinstance(case.body, dict):
            case.body = {name: tidied(value) for name, value in case.body.items()}
            send(case)

    for operation in (result.ok() for result in schema.get_all_operations()):
        run = settings(max_examples=8, phases=[Phase.generate], database=None)
        run(given(operation.as_strategy())(lambda case: send_as_it_is_and_tidied(case)))()
        if operation.path.startswith("/v1"):
            run(given(operation.as_strategy(generation_mode=GenerationMode.NEGATIVE))(lambda case: send(case)))()

    assert statuses >= {200, 201, 404, 422}


def tidied(value):
    if not isinstance(value, str):
        return value
    return "".join(each if each.isprintable() and not each.isspace() else "x" for each in value)
