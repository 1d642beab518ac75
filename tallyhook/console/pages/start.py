"""Where a visit starts: the overview, and search."""

from starlette.responses import Response

from tallyhook.console import chart
from tallyhook.console.visits import Place, Visit, places, redirect
from tallyhook.operations import overview as summary
from tallyhook.operations import search as lookup
from tallyhook_shared.cases.store import list_cases
from tallyhook_shared.database.pages import Window

_NAMED_BY = {"order": "no", "user": "id", "notification": "key"}


def overview(visit: Visit) -> Response:
    with visit.database.transaction() as connection:
        state = summary.overview(connection, visit.scope)
        cases = list_cases(connection, visit.scope, Window(5)).items
    hours = {
        hour.start: {"received": hour.received, "duplicate": hour.duplicate, "refused": sum(hour.refused.values())}
        for hour in state.traffic.hours
    }
    return visit.show("overview", state=state, cases=cases, chart=chart.stack(hours))


def search(visit: Visit) -> Response:
    """What is found for another merchant or environment is listed apart, and never opened unasked."""
    text = visit.fields.get("q", "")
    with visit.database.transaction() as connection:
        here = lookup.search(connection, visit.scope, text)
        anywhere = lookup.search(connection, None, text)
    found = {
        place: [
            (hit, _address(place, hit))
            for hit in (here if place == visit.place else anywhere)
            if hit.scope == place.scope
        ]
        for place in places(visit.settings)
    }
    hits = found.pop(visit.place)
    elsewhere = {place: others for place, others in found.items() if others}
    if len(hits) == 1 and not elsewhere:
        return redirect(hits[0][1])
    return visit.show("search", text=text, hits=hits, elsewhere=elsewhere, most=lookup.MOST_HITS)


def _address(place: Place, hit: lookup.Hit) -> str:
    return place.url(hit.kind, **{_NAMED_BY[hit.kind]: hit.name})
