"""The pace and the credentials of a merchant's calls."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tallyhook.simulator import Step
from tallyhook_shared.platform.signing import sign_call
from tallyhook_workers.passes import Worker
from tests.harness import bodies
from tests.harness.clock import after, statuses
from tests.harness.site import OLD_SECRET, SECRET, TOKENS, WEBHOOK_SECRET


def test_the_cap_on_calls_holds_across_two_workers_and_counts_retries(new_site):
    site = new_site(shop={"calls_per_second": 20})
    for number in range(12):
        site.platform.create_order(f"WD-{number}", "user-1", "OUT", "1")
        site.platform.script(Step.refuse(6904), order_no=f"WD-{number}")
        site.save(f"WD-{number}", amount="1")
    site.pass_time(30)
    started = time.time()

    def work(_):
        with closing(Worker(site.settings)) as worker:
            while site.sql("SELECT 1 FROM tallyhook.orders WHERE status = 'PENDING'"):
                assert time.time() < started + 60
                worker.run_pass("platform")

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(work, range(2)))
    times = sorted(call.at for call in site.platform.calls())
    assert len(times) == 24
    assert all(at >= started + turn / 20 - 0.01 for turn, at in enumerate(times))


def test_a_rotation_needs_no_timing_and_costs_one_refusal(site):
    for number, secret in enumerate([SECRET, OLD_SECRET, OLD_SECRET, SECRET]):
        site.platform.secrets = [secret]
        site.save(f"WD-{number}", amount="1", submit=True)
        site.work()
    assert [call.code for call in site.platform.calls()] == [0, 6001, 0, 0, 6001, 0]
    assert (site.balance(), site.cases()) == (("4", "0"), [])


def test_refused_credentials_open_one_case_which_closes_when_they_work(site):
    site.platform.secrets = ["a-secret-that-tallyhook-lacks"]
    for number in ("WD-1", "WD-2"):
        site.save(number, submit=True)
    after(site, 0, 5)
    assert (site.case_kinds(), statuses(site, "WD-1", "WD-2")) == (["platform_refused"], ["PENDING"] * 2)
    site.platform.secrets = [SECRET]
    after(site, 10)
    assert (site.case_kinds(), site.balance()) == ([], ("51", "0"))


def test_no_secret_or_signature_reaches_a_log_or_the_record_of_calls(site):
    quoted = sign_call(SECRET.encode(), {"nonce": "quoted"})
    site.platform.script(Step.raw(json.dumps({"code": 6002, "message": f"sign={quoted}"}).encode()))
    site.save("WD-1", submit=True)
    site.save("WD-2")
    signature = site.send(bodies.funds("WD-2")).raise_for_status().request.headers["X-Agent-Signature"]
    result = site.run("run-due")
    assert result.returncode == 0, result.stderr
    assert all(word in result.stderr for word in ("WD-1", "6002 sign=", "WD-2")), result.stderr
    kept = result.stdout + result.stderr + str(site.sql("SELECT * FROM tallyhook.calls")) + str(site.cases())
    sent = [sign_call(SECRET.encode(), call.fields) for call in site.platform.calls()]
    for secret in (SECRET, OLD_SECRET, WEBHOOK_SECRET, *TOKENS.values(), quoted, signature, *sent):
        assert secret not in kept
