"""What the peers share: Tallyhook's own signatures, rules and tables, for one order or callback at a time."""

import hmac
import secrets
import time
from datetime import UTC, datetime
from hashlib import sha256

import orjson
import uvicorn
from standardwebhooks import Webhook
from starlette.applications import Starlette
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from tallyhook_shared.domain.amounts import parse_sendable_amount
from tallyhook_shared.domain.orders import Order
from tallyhook_shared.domain.rules import decide, position
from tallyhook_shared.domain.views import order_view
from tallyhook_shared.garbage import tune_gc
from tallyhook_shared.orders.books import announcement_of
from tallyhook_shared.platform.callbacks import identify, read_funds
from tallyhook_shared.platform.fields import parse_object
from tallyhook_shared.platform.requests import send_order
from tallyhook_shared.platform.signing import is_signed_callback, sign_call
from tallyhook_shared.settings.sources import read_settings
from tests.bench.rig import SECRET, TOKEN, WEBHOOK_SECRET

settings = read_settings()
DATABASE_URL = settings.database_url.get_secret_value()
_SHOP = settings.merchants["shop"]
PLATFORM_URL = f"{_SHOP.platform_url}/v1/agent/transfer"
BACKEND_URL = next((each.url.get_secret_value() for each in _SHOP.production.destinations.values()), None)
JSON = {"content-type": "application/json"}
_SIGNER = Webhook(WEBHOOK_SECRET)

_COLUMNS = ", ".join(Order._fields)
SAVE = f"""
    INSERT INTO tallyhook.orders (agent_code, environment, order_no, user_id, direction, currency, amount, submit)
    VALUES ('SHOP01', 'production', $1, $2, $3, 'USDT', $4, true) ON CONFLICT DO NOTHING RETURNING {_COLUMNS}
"""
RECORD_SEND = f"""
    WITH call AS (INSERT INTO tallyhook.calls (order_id, is_send, endpoint) VALUES ($1, true, 'transfer') RETURNING id)
    SELECT (SELECT id FROM call), {_COLUMNS} FROM tallyhook.orders WHERE id = $1
"""
LOCK_ORDER = f"SELECT {_COLUMNS} FROM tallyhook.orders WHERE order_no = $1 AND agent_code = 'SHOP01' FOR NO KEY UPDATE"
RECORD_ANSWER_AND_LOCK_ORDER = f"""
    WITH call AS (UPDATE tallyhook.calls SET outcome = $3, summary = $4, answer = $5 WHERE id = $2) {LOCK_ORDER}
"""
_NOTE_PLATFORM_ID = "UPDATE tallyhook.orders SET platform_order_id = $2, updated_at = now() WHERE id = $1"
_CREDIT = """
    WITH changed AS (
        UPDATE tallyhook.orders SET status = $2, version = $3, platform_order_id = $4, updated_at = now()
        WHERE id = $1 RETURNING *),
    moved AS (
        INSERT INTO tallyhook.balances AS b
        SELECT user_id, agent_code, environment, currency, $5::numeric, 0 FROM changed
        ON CONFLICT (user_id, agent_code, environment, currency)
        DO UPDATE SET available = b.available + excluded.available RETURNING *)
    INSERT INTO tallyhook.entries (agent_code, environment, user_id, currency, kind, available, held, outside,
                                   available_after, held_after, order_id, order_version)
    SELECT agent_code, environment, user_id, currency, 'transfer', $5, 0, -$5, available, held, $1, $3 FROM moved
"""


def read(body):
    """A callback's order number and report."""
    return read_funds(parse_object(body), "production")


def booking(row, report):
    """The statement that books a report with its parameters, and the message to deliver. Either can be None."""
    order = Order._make(row)
    for changed in decide(order, report).changed:
        if changed.version == order.version:
            return (_NOTE_PLATFORM_ID, changed.id, changed.platform_order_id), None
        credit = position(changed).minus(position(order)).available
        statement = _CREDIT, changed.id, changed.status, changed.version, changed.platform_order_id, credit
        news = BACKEND_URL and announcement_of(changed, None)
        return statement, news and f"{news.message_id} {news.body(datetime.now(UTC))}"
    return None, None


def signed_transfer(order):
    call = {"agentCode": "SHOP01", "timestamp": int(time.time()), "nonce": secrets.token_hex(16)}
    fields = {**send_order(order).fields, **call}
    return orjson.dumps({**fields, "sign": sign_call(SECRET.encode(), fields)})


def signed_message(message):
    """The body and the headers of one delivery."""
    (message_id, body), now = message.split(" ", 1), datetime.now(UTC)
    signing = {"webhook-timestamp": str(int(now.timestamp())), "webhook-signature": _SIGNER.sign(message_id, now, body)}
    return body.encode(), {**JSON, "webhook-id": message_id, **signing}


def serve_ingress(port, store, lifespan=None):
    """An ingress that verifies, and calls `store(key, body, headers)`. With no `store` it only reads the body."""

    async def callback(request):
        body, headers = await request.body(), request.headers
        if store:
            timestamp, nonce, signature = (
                headers[f"x-agent-{n}"].encode() for n in ("timestamp", "nonce", "signature")
            )
            is_signed = is_signed_callback([SECRET.encode()], timestamp, nonce, body, signature)
            if not is_signed or abs(int(timestamp) - time.time()) > 300:
                return JSONResponse({"result": "INVALID_SIGNATURE"}, 401)
            await store(identify(parse_object(body), sha256(body).hexdigest()).key, body, headers)
        return JSONResponse({"result": "RECEIVED"}, 202)

    _serve(port, Route("/webhooks/{label}", callback, methods=["POST"]), lifespan)


def serve_api(port, save, lifespan):
    """An API that checks the token and the amount, and calls `save` with the parameters of SAVE for the order's row."""

    async def create(request):
        if not hmac.compare_digest(request.headers["authorization"], f"Bearer {TOKEN}"):
            return JSONResponse({"error": "UNAUTHORIZED"}, 401)
        body = orjson.loads(await request.body())
        row = await save(body["order_no"], body["user_id"], body["direction"], parse_sendable_amount(body["amount"]))
        return Response(orjson.dumps(order_view(Order._make(row))), 201, media_type="application/json")

    _serve(port, Route("/v1/production/orders", create, methods=["POST"]), lifespan)


def _serve(port, route, lifespan):
    options = {"access_log": False, "proxy_headers": False, "server_header": False, "timeout_keep_alive": 75}
    tune_gc()
    uvicorn.run(Starlette(routes=[route], lifespan=lifespan), port=port, loop="uvloop", http="httptools", **options)
