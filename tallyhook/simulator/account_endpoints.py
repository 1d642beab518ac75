"""The five endpoints for bindings, logins and balances."""

from tallyhook.simulator.forms import Form
from tallyhook.simulator.lifecycle import Lifecycle
from tallyhook.simulator.payloads import Fields, plain
from tallyhook.simulator.users import Logins

ENTRY_PATH = "/agent-entry"


class AccountEndpoints:
    def __init__(self, lifecycle: Lifecycle, logins: Logins) -> None:
        self._agent_code = lifecycle.agent_code
        self._books = lifecycle.books
        self._settings = lifecycle.settings
        self._logins = logins

    def bind(self, form: Form) -> Fields:
        form.optional("username")
        form.optional("ext")
        bindings, user_id = self._books.bindings, form.text("agentUserId")
        platform_id = bindings.bind(user_id)
        return {"platformUserId": platform_id, "bindStatus": "BOUND", "isSimulatedUser": user_id in bindings.simulated}

    def create_entry_url(self, form: Form) -> Fields:
        login = self._logins.issue(
            form.text("agentUserId"),
            redirect_path=form.matching("redirectPath", "/.*", "start with /"),
            return_url=form.matching(
                "returnUrl", r"(?i)https?://[^/?#@\s]+([/?#].*)?", "be an http or https URL with no user name"
            ),
        )
        return {"webUrl": f"{self._settings.url}{ENTRY_PATH}?ticket={login.token}", "expireAt": login.expires_at}

    def create_embed_token(self, form: Form) -> Fields:
        user_id, channel_id = form.text("agentUserId"), form.text("channelId")
        login = self._logins.issue(user_id, channel_id=channel_id, symbol=form.optional("symbol"))
        return {"embedToken": login.token, "expireAt": login.expires_at}

    def query_user_assets(self, form: Form) -> Fields:
        user_id = self._books.bindings.owner(form.text("platformUserId"))
        platform_id = self._books.bindings.check(user_id)
        account = self._books.account(form.environment(), user_id, "USDT")
        answer: Fields = {
            "platformUserId": platform_id,
            **dict.fromkeys(["walletBalance", "availableBalance"], plain(account.contract, 2)),
            **dict.fromkeys(["frozenMargin", "usedMargin", "isolatedMargin"], "0.00"),
            "version": account.version,
            "isSimulatedUser": user_id in self._books.bindings.simulated,
        }
        if form.flag("includeFunding"):
            answer["funding"] = {
                "assetCode": "USDT",
                **dict.fromkeys(["availableAmount", "totalAmount"], plain(account.funding, 2)),
                "heldAmount": "0.00",
                "materialized": account.funding_materialized,
            }
        return answer | form.echo()

    def query_account(self, form: Form) -> Fields:
        currency = form.optional("currency") or "USDT"
        asset = {"currency": currency, "depositBalance": plain(self._books.margin(currency), 2)}
        return {"agentCode": self._agent_code, "agentStatus": "ACTIVE", "assets": [asset]}
