"""Tables, targets and the chart."""

from statistics import median
from typing import NamedTuple


class Target(NamedTuple):
    name: str
    measured: float
    must: float | None
    aim: float | None = None
    at_most: bool = False

    def meets(self, bound):
        return bound is None or (self.measured <= bound if self.at_most else self.measured >= bound)


def medians(rounds):
    return {figure: median(each[figure] for each in rounds) for figure in rounds[0]}


def print_rounds(title, results):
    """A Markdown table of medians, each with its lowest and highest round."""
    figures = list(dict.fromkeys(figure for rounds in results.values() for figure in rounds[0]))
    rows = [[name, *(_spread([each.get(f) for each in rounds]) for f in figures)] for name, rounds in results.items()]
    print_table([title, *figures], rows)


def print_targets(targets):
    def verdict(target, bound):
        sign = "<=" if target.at_most else ">="
        return "" if bound is None else f"{sign} {bound:g}: {'met' if target.meets(bound) else 'MISSED'}"

    rows = [[t.name, f"{t.measured:,.2f}", verdict(t, t.must), verdict(t, t.aim)] for t in targets]
    print_table(["Target", "Measured", "Must", "Aim"], rows)


def print_table(header, rows):
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    print()
    for row in (header, ["-" * width for width in widths], *rows):
        print("| " + " | ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) + " |", flush=True)


def draw_chart(results, path):
    from matplotlib.figure import Figure

    chart = Figure(figsize=(9, 2.4), layout="constrained")
    titles = {"accepts/s": "Durable accepts a second", "bookings/s": "Bookings a second"}
    names = ["The usual way", "PgQueuer", "Tallyhook"]
    for axes, (figure, title) in zip(chart.subplots(1, 2, sharey=True), titles.items(), strict=True):
        rounds = [[each[figure] for each in results[name]] for name in names]
        middles = [median(each) for each in rounds]
        spread = [[abs(edge(each) - median(each)) for each in rounds] for edge in (min, max)]
        bars = axes.barh(names, middles, xerr=spread, color=["#9aa5b1", "#9aa5b1", "#1f6f8b"])
        axes.bar_label(bars, [f"{middle:,.0f}" for middle in middles], padding=4)
        axes.set(title=f"{title}, one process", xlim=(0, 1.2 * max(map(max, rounds))))
        axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(path, dpi=110)


def _spread(values):
    if None in values:
        return ""
    return f"{median(values):,.0f}" + (f" ({min(values):,.0f}-{max(values):,.0f})" if len(values) > 1 else "")
