"""A report as one HTML file that needs nothing else."""

import math
from importlib.resources import files
from typing import Any

import numpy as np

from ..errors import import_optional, printable
from .content import VERDICTS, Chart, Content
from .terminal import headline, rows

# The area that a chart's data cover, in the units of its SVG.
_WIDTH, _HEIGHT = 1000, 220
_DECADES = 12


def html(report: Content) -> str:
    jinja2 = import_optional("jinja2")
    environment = jinja2.Environment(
        autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True, lstrip_blocks=True
    )
    environment.filters.update(shown=_shown, printable=printable)
    template = environment.from_string((files(__package__) / "report.html").read_text("utf-8"))
    charts = filter(None, (_laid_out(report, chart) for chart in report.charts))
    page: str = template.render(
        report=report, headline=headline(report), rows=rows(report), charts=list(charts),
        verdicts=VERDICTS, width=_WIDTH, height=_HEIGHT,
    )  # fmt: skip
    return page


def _shown(figure: Any) -> str:
    if isinstance(figure, float | np.floating):
        return f"{figure:.3g}"
    return "" if figure is None else str(figure)


def _laid_out(report: Content, chart: Chart) -> dict[str, Any] | None:
    """Zeros lie on the bottom edge of a chart, and infinities and NaN on the top one."""
    keys = [*chart.series, *(chart.band or ())[:1]]
    values = {
        key: [(i, v) for i, n in enumerate(report.nodes) if (v := n.figures.get(key)) is not None]
        for key in keys
    }
    powers = [math.log10(v) for series in values.values() for _, v in series if 0 < v < math.inf]
    if not powers:
        return None
    top = math.floor(max(powers)) + 1
    bottom = max(math.floor(min(powers) - 0.2), top - _DECADES)
    step = _WIDTH / len(report.nodes)

    def level(value: float) -> float:
        power = top if math.isnan(value) else math.log10(value) if value > 0 else bottom
        return round(_HEIGHT * (top - min(max(power, bottom), top)) / (top - bottom), 1)

    points = {
        key: [(round((i + 0.5) * step, 2), level(v), i) for i, v in series]
        for key, series in values.items()
    }
    # A line would plunge at every constant, and a band break at every node that is exact.
    for key in keys[1:]:
        points[key] = [point for point in points[key] if point[1] < _HEIGHT]
    ticks = [(f"1e{power}", level(10.0**power)) for power in range(bottom, top + 1)]
    return {"chart": chart, "points": points, "ticks": ticks}
