"""`?wait=`."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from tallyhook.local.processes import wait_until
from tallyhook_shared.database.transactions import Database

ORDER = {"user_id": "user-1", "direction": "OUT", "amount": "1", "submit": True}


def test_waiting_requests_share_one_connection_and_end_when_their_orders_are_final(site):
    site.database = site.enter_context(closing(Database(site.database_url, connections=1)))
    site.fund("1")
    with ThreadPoolExecutor(8) as pool:
        waiting = [pool.submit(site.api, "POST", "/orders?wait=25", ORDER | {"order_no": f"WD-{n}"}) for n in range(8)]
        wait_until(lambda: len(site.get("/orders")["items"]) == 8, "the orders to be saved")
        assert not any(request.done() for request in waiting)
        site.work()
        answers = [request.result() for request in waiting]
    assert [(answer.status_code, answer.json()["status"]) for answer in answers] == [(201, "SUCCESS")] * 8


def test_a_wait_that_runs_out_shows_the_order_as_it_is(site):
    site.save("WD-1")
    started = time.monotonic()
    assert site.get("/orders/WD-1?wait=0.2")["status"] == "PENDING"
    assert time.monotonic() - started >= 0.2


def test_a_wait_outlasts_a_database_that_is_away(site, postgres):
    name = site.database_url.rpartition("/")[2]
    site.fund("1")
    with ThreadPoolExecutor(1) as pool, closing(Database(postgres.url("postgres"))) as server:
        started = time.monotonic()
        waiting = pool.submit(site.api, "POST", "/orders?wait=1", ORDER | {"order_no": "WD-1"})
        wait_until(lambda: site.get("/orders")["items"], "the order to be saved")
        with server.engine.begin() as connection:
            connection.exec_driver_sql(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        site.database.engine.dispose()
        down = site.api("GET", "/orders")
        assert (down.status_code, down.json()["error"]) == (503, "UNAVAILABLE")
        assert (waiting.result().status_code, waiting.result().json()["status"]) == (201, "PENDING")
        assert time.monotonic() - started >= 1
