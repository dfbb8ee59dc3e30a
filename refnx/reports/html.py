"""A report as one HTML file that needs nothing else."""

import math
from importlib.resources import files
from typing import Any

import numpy as np

from ..errors import import_optional, printable
from . import summary
from .content import FINDINGS, VERDICTS, Chart, Content

# The area that a chart's data cover, in the units of its SVG.
_WIDTH, _HEIGHT = 1000, 220
_DECADES = 12
# A limit that lies further above the data than this would squeeze them, as bf16's does.
_DECADES_TO_LIMIT = 6
# Among nodes of one verdict, the table opens with those in which these figures are largest.
_HARM = ("loss", "error_alone", "error")


def html(report: Content) -> str:
    jinja2 = import_optional("jinja2")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(shown=_shown, printable=printable)
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    folded = {i for i in report.constant_nodes if report.nodes[i].verdict not in FINDINGS}
    drawn = [index for index in range(len(report.nodes)) if index not in folded]
    charts = filter(None, (_laid_out(report, chart, drawn) for chart in report.charts))
    columns = {
        key: heading
        for key, heading in report.columns.items()
        if any(node.figures.get(key) is not None for node in report.nodes)
    }
    page: str = template.render(
        report=report, summary=summary, charts=list(charts), columns=columns, folded=folded,
        order=_worst_first(report), verdicts=VERDICTS, width=_WIDTH, height=_HEIGHT,
    )  # fmt: skip
    return page


def _shown(figure: Any) -> str:
    if isinstance(figure, float | np.floating):
        return f"{figure:.3g}"
    return "" if figure is None else str(figure)


def _worst_first(report: Content) -> list[int]:
    first = report.first_bad

    def badness(index: int) -> tuple[float, ...]:
        node = report.nodes[index]
        harm = (np.nan_to_num(node.figures.get(key) or 0, nan=math.inf) for key in _HARM)
        finding = VERDICTS.index(node.verdict) if node.verdict in FINDINGS else 0
        return index == first, finding, *harm, -index

    return sorted(range(len(report.nodes)), key=badness, reverse=True)


def _laid_out(report: Content, chart: Chart, drawn: list[int]) -> dict[str, Any] | None:
    """Zeros lie on the bottom edge of a chart, and infinities and NaN on the top one."""
    keys = [*chart.series, *(chart.band or ())[:1]]
    figures = {key: {i: report.nodes[i].figures.get(key) for i in drawn} for key in keys}
    figures[keys[0]].update(chart.instead)
    if chart.band:
        figures[chart.band[0]].update(dict.fromkeys(report.mask_nodes))
    values = {
        key: [(place, v, i) for place, i in enumerate(drawn) if (v := figures[key][i]) is not None]
        for key in keys
    }
    powers = [math.log10(v) for each in values.values() for _, v, _ in each if 0 < v < math.inf]
    if not powers:
        return None
    limit = chart.limit[0] if chart.limit else math.inf
    if near := math.log10(limit) < max(powers) + _DECADES_TO_LIMIT:
        powers.append(math.log10(limit))
    top = math.floor(max(powers)) + 1
    bottom = max(math.floor(min(powers) - 0.2), top - _DECADES)
    step = _WIDTH / len(drawn)

    def level(value: float) -> float:
        power = top if math.isnan(value) else math.log10(value) if value > 0 else bottom
        return round(_HEIGHT * (top - min(max(power, bottom), top)) / (top - bottom), 1)

    points = {
        key: [(round((place + 0.5) * step, 2), level(v), i, v) for place, v, i in series]
        for key, series in values.items()
    }
    # A line would plunge, and a band break, at every node that is exact.
    for key in keys[1:]:
        points[key] = [point for point in points[key] if point[1] < _HEIGHT]
    ticks = [(f"1e{power}", level(10.0**power)) for power in range(bottom, top + 1)]
    return {"chart": chart, "points": points, "ticks": ticks, "limit": near and level(limit)}
