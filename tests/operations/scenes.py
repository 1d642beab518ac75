"""Situations that operators act in, and running a bulk action step by step."""

from tallyhook.operations.actions.engine.plans import make_plan, read_plan, run_plan
from tallyhook.operations.bulk.model import Criteria
from tallyhook.simulator import Step
from tallyhook_shared.cases.actions import Actor
from tests.harness.site import PRODUCTION

BY = Actor("on-call", "after an incident")


def lose(site, *order_nos, **fields):
    """Saves orders whose one send is lost, and lets their time for sending end."""
    for order_no in order_nos:
        site.platform.script(Step(lost=True, runs=False), order_no=order_no)
        site.save(order_no, submit=True, **fields)
    site.work("platform")
    site.pass_time(601)
    site.work("platform")


def plan_for(site, name, **criteria):
    with site.database.transaction() as connection:
        return make_plan(connection, site.settings, PRODUCTION, name, Criteria(**criteria))


def steps(site, plan):
    return run_plan(site.database, site.settings, PRODUCTION, plan, BY)


def run(site, plan):
    list(steps(site, plan))
    with site.database.transaction() as connection:
        return read_plan(connection, PRODUCTION, plan.id)
