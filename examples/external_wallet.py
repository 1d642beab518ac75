"""A merchant's backend that keeps its own wallet, for `wallet = "external"`.

    API_URL=http://127.0.0.1:8001/v1/production API_TOKEN=... WEBHOOK_SECRET=whsec_... python external_wallet.py

`see` and `save` are the two rules. The routes other than `/tallyhook` stand for your own, and have no login.
"""

import json
import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal, localcontext
from typing import Any
from urllib.parse import quote

import httpx
import uvicorn
from standardwebhooks import Webhook, WebhookVerificationError
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from tenacity import retry, retry_if_exception_type, retry_if_result, wait_random_exponential

Json = dict[str, Any]

SCHEMA = """
    CREATE TABLE IF NOT EXISTS balances (user_id TEXT, currency TEXT, amount TEXT, PRIMARY KEY (user_id, currency));
    CREATE TABLE IF NOT EXISTS orders (
        order_no TEXT PRIMARY KEY, user_id TEXT, currency TEXT,
        version INTEGER NOT NULL DEFAULT 0,  -- the highest seen, and 0 for none
        booked TEXT NOT NULL DEFAULT '0',    -- the sum that this order has put into the wallet
        request TEXT);
"""


class Wallet:
    def __init__(self, path: str, api: httpx.Client) -> None:
        self.api = api
        self.lock = threading.Lock()
        self.db = sqlite3.connect(path, check_same_thread=False)
        self.db.executescript(SCHEMA)

    def see(self, order: Json) -> None:
        """Rule 1: on a higher version, book `wallet_total` minus what is booked. A reversal brings its original."""
        with self.transaction():
            for each in filter(None, [order, order.get("original")]):
                self.remember(each["order_no"], each["user_id"], each["currency"])
                newer = "UPDATE orders SET version = :version WHERE order_no = :order_no AND version < :version"
                if self.db.execute(newer, each).rowcount:
                    self.book(each["order_no"], Decimal(each["wallet_total"]))

    def save(self, request: Json) -> httpx.Response:
        """Rule 2: debit first and once, save until answered, and undo only if refused with no version seen."""
        number = request["order_no"]
        user_id, currency, debit = self.debit_for(request)
        with self.transaction():
            if self.remember(number, user_id, currency, request):
                if debit and debit > self.balance(user_id, currency):
                    raise HTTPException(422, "the wallet does not hold that much")
                self.book(number, -debit)
        answer = self.call("POST", "/reversals" if "original_order_no" in request else "/orders", request)
        if answer.is_success:
            self.see(answer.json())
            return answer
        with self.transaction():
            unseen = "SELECT 1 FROM orders WHERE order_no = ? AND version = 0 AND request = ?"
            if self.db.execute(unseen, [number, json.dumps(request)]).fetchone():
                self.book(number, Decimal(0))
                self.db.execute("DELETE FROM orders WHERE order_no = ?", [number])
        return answer

    def resume(self) -> None:
        """Repeat the saves that a crash left unanswered."""
        with self.transaction():
            unanswered = self.db.execute("SELECT request FROM orders WHERE version = 0").fetchall()
        for (request,) in unanswered:
            self.save(json.loads(request))

    def debit_for(self, request: Json) -> tuple[str, str, Decimal]:
        order, takes = request, request.get("direction") in ("IN", "PARTNER_TO_FUNDING")
        if "original_order_no" in request:
            answer = self.call("GET", f"/orders/{quote(request['original_order_no'], safe='')}")
            if not answer.is_success or answer.json()["status"] in ("PENDING", "DEAD"):
                raise HTTPException(422, "only a successful order can be reversed")
            self.see(order := answer.json())
            takes = order["direction"] == "OUT"
        debit = Decimal(order.get("amount") or 0) if takes else Decimal(0)
        return order["user_id"], order.get("currency", "USDT"), max(debit, Decimal(0))

    @retry(
        retry=retry_if_exception_type(httpx.TransportError) | retry_if_result(lambda answer: answer.is_server_error),
        wait=wait_random_exponential(multiplier=0.1, max=30),
    )
    def call(self, method: str, path: str, body: Json | None = None) -> httpx.Response:
        """A timeout or a 5xx is no answer: the order may have been saved."""
        return self.api.request(method, path, json=body)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        with self.lock, self.db, localcontext(prec=100):  # by default, Python rounds at 28 digits
            yield

    def remember(self, number: str, user_id: str, currency: str, request: Json | None = None) -> bool:
        """Whether the number is new."""
        insert = "INSERT OR IGNORE INTO orders (order_no, user_id, currency, request) VALUES (?, ?, ?, ?)"
        return self.db.execute(insert, [number, user_id, currency, json.dumps(request)]).rowcount == 1

    def book(self, number: str, total: Decimal) -> None:
        select = "SELECT user_id, currency, booked FROM orders WHERE order_no = ?"
        user_id, currency, booked = self.db.execute(select, [number]).fetchone()
        self.add(user_id, currency, total - Decimal(booked))
        self.db.execute("UPDATE orders SET booked = ? WHERE order_no = ?", [str(total), number])

    def add(self, user_id: str, currency: str, amount: Decimal) -> None:
        after = self.balance(user_id, currency) + amount
        self.db.execute("REPLACE INTO balances VALUES (?, ?, ?)", [user_id, currency, str(after)])

    def balance(self, user_id: str, currency: str = "USDT") -> Decimal:
        select = "SELECT amount FROM balances WHERE user_id = ? AND currency = ?"
        row = self.db.execute(select, [user_id, currency]).fetchone()
        return Decimal(row[0] if row else 0)


def create_app(wallet: Wallet, webhook_secret: str) -> Starlette:
    async def message(request: Request) -> Response:
        try:
            message = Webhook(webhook_secret).verify(await request.body(), dict(request.headers))
        except (WebhookVerificationError, ValueError):
            return Response(status_code=401)
        is_ours = wallet.api.base_url.path.rstrip("/").endswith(message["data"]["environment"])  # never play money
        if is_ours and message["type"] == "order.updated":
            await run_in_threadpool(wallet.see, message["data"])
        return Response(status_code=204)  # only after the commit, because a 2xx ends the retries

    async def transfer(request: Request) -> Response:
        answer = await run_in_threadpool(wallet.save, await request.json())
        return JSONResponse(answer.json(), answer.status_code)

    def balance(request: Request) -> Response:
        with wallet.transaction():
            return JSONResponse({"USDT": f"{wallet.balance(request.path_params['user_id']).normalize():f}"})

    return Starlette(
        routes=[
            Route("/tallyhook", message, methods=["POST"]),
            Route("/transfers", transfer, methods=["POST"]),
            Route("/wallets/{user_id:path}", balance),
        ]
    )


if __name__ == "__main__":
    api = httpx.Client(base_url=os.environ["API_URL"], headers={"Authorization": f"Bearer {os.environ['API_TOKEN']}"})
    wallet = Wallet("wallet.sqlite", api)
    threading.Thread(target=wallet.resume, daemon=True).start()
    uvicorn.run(create_app(wallet, os.environ["WEBHOOK_SECRET"]), port=int(os.environ.get("PORT", 9100)))
