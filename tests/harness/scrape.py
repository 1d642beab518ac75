"""One reading of the API's metrics."""

from prometheus_client.parser import text_string_to_metric_families


class Scrape:
    def __init__(self, site):
        self.samples = samples(site.http.get(f"{site.api_url}/metrics").raise_for_status().text)

    def __call__(self, name, **labels):
        (value,) = (
            s.value for s in self.samples if s.name == f"tallyhook_{name}" and labels.items() <= s.labels.items()
        )
        return value


def samples(text):
    return [sample for family in text_string_to_metric_families(text) for sample in family.samples]
