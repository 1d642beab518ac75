"""What an operator does, through the functions behind the commands. Each raises Refused as they do."""

from tallyhook.operations.actions.engine.request import read_verdict
from tallyhook_shared.orders import sending
from tests.harness.acting import BY, act
from tests.harness.site import PRODUCTION


def settle(site, order_no, status, amount=None):
    act(site, "settle", order_no=order_no, verdict=read_verdict(status, amount))


def resend(site, order_no):
    act(site, "resend", order_no=order_no)


def cancel(site, order_no):
    act(site, "cancel", order_no=order_no)


def dismiss(site, case_id):
    act(site, "dismiss", case_id=case_id)


def pause(site):
    with site.database.transaction() as connection:
        return sending.pause(connection, PRODUCTION, BY)


def resume(site):
    with site.database.transaction() as connection:
        return sending.resume(connection, PRODUCTION, BY)
