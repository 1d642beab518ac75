"""The actions and checks of the demo's story. Every line that it prints was read back and checked."""

import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from tallyhook.local.processes import LocalError
from tallyhook.local.stack import Stack, request
from tallyhook.simulator import Simulator, callback_headers

USER = "user-1001"
_PATIENCE_SECONDS = 30


@dataclass
class Stage:
    stack: Stack
    platform: Simulator
    token: str
    messages: list[dict[str, Any]]
    say: Callable[[str], None]

    def expect(self, what: str, read: Callable[[], object], expected: object) -> None:
        """Wait until `read` gives what the story says."""
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while (seen := read()) != expected and time.monotonic() < deadline and not self.stack.dead():
            time.sleep(0.05)
        self.show(what, seen, expected)

    def show(self, what: str, seen: object, expected: object) -> None:
        if seen != expected:
            raise LocalError(f"{what}: expected {expected}, got {seen}")
        self.say(f"   {what:<52} {seen}")

    def api(self, path: str, body: dict[str, object] | None = None, *, method: str = "POST") -> Any:
        """Call the private API, with GET unless there is a body."""
        url = f"{self.stack.url('api')}/v1/production{path}"
        headers = {"Authorization": f"Bearer {self.token}"}
        answer = request("GET" if body is None else method, url, json=body, headers=headers)
        if not answer.ok:
            raise LocalError(f"{path} answered {answer.status_code}: {answer.text}")
        return answer.json()

    def save(self, order_no: str, direction: str, amount: str, *, submit: bool = False, user: str = USER) -> None:
        order = {"order_no": order_no, "user_id": user, "direction": direction, "amount": amount, "submit": submit}
        self.show(
            f"The merchant saves {order_no}: {direction} {amount}", self.api("/orders", order)["status"], "PENDING"
        )

    def callback(self, order_no: str, status: str) -> bytes:
        """The body that the platform wrote. The story chooses when it arrives, and how often."""
        callbacks = self.platform.callbacks()
        return next(each.body for each in callbacks if each.order_no == order_no and each.key.endswith(status))

    def deliver(self, what: str, body: bytes, expected: str, *, secret: str | None = None, age: int = 0) -> None:
        headers = callback_headers(secret or self.platform.secrets[0], body, timestamp=int(time.time()) - age)
        answer = request("POST", f"{self.stack.url('ingress')}/webhooks/shop", data=body, headers=headers)
        self.show(what, f"{answer.status_code} {answer.json()['result']}", expected)

    def expect_status(self, order_no: str, status: str) -> None:
        self.expect(f"Order {order_no}", lambda: self.api(f"/orders/{order_no}")["status"], status)

    def expect_wallet(self, available: str, held: str = "0", *, user: str = USER) -> None:
        def wallet() -> str:
            items = self.api(f"/users/{user}/balances")["items"]
            return "; ".join(f"{each['available']} available, {each['held']} held" for each in items)

        self.expect(
            "The wallet, once the workers are done",
            lambda: self._is_idle() and wallet(),
            f"{available} available, {held} held",
        )

    def expect_cases(self, *kinds: str) -> None:
        self.expect(
            "Open cases", lambda: ", ".join(sorted(c["kind"] for c in self.api("/cases")["items"])), ", ".join(kinds)
        )

    def exit_status(self, *arguments: str) -> int:
        return subprocess.run(self.stack.command(*arguments), env=self.stack.env, capture_output=True).returncode

    def _is_idle(self) -> bool:
        return not self.api("/notifications?state=pending")["items"]
