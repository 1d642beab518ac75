"""The runner of operators' actions, called as a command or a page calls it. Each raises Refused as those do."""

from contextlib import contextmanager

from tallyhook.operations.actions.engine import runner
from tallyhook.operations.actions.engine.model import Context
from tallyhook.operations.actions.engine.plans import read_plan
from tallyhook.operations.actions.engine.request import ActionRequest
from tallyhook_shared.cases.actions import Actor
from tests.harness.site import PRODUCTION

BY = Actor("on-call", "ticket 4711")


@contextmanager
def acting(site, by=BY, scope=PRODUCTION):
    with site.database.transaction() as connection:
        yield Context(connection, site.settings, scope, by)


def preview(site, action, by=BY, **asked):
    with acting(site, by) as context:
        return runner.preview(context, ActionRequest(action, **asked))


def act(site, action, by=BY, **asked):
    with acting(site, by) as context:
        return runner.act(context, ActionRequest(action, **asked))


def plan_for(site, action, by=BY, **filters):
    with acting(site, by) as context:
        return runner.make_plan(context, ActionRequest(action, **filters))


def steps(site, plan, by=BY):
    return runner.run_plan(site.database, site.settings, PRODUCTION, by, plan)


def run(site, plan, by=BY):
    list(steps(site, plan, by))
    with site.database.transaction() as connection:
        return read_plan(connection, PRODUCTION, plan.id)
