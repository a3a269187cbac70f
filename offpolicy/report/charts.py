"""The report's charts, as SVG that goes into the page."""

import io
import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from threading import Lock

import matplotlib.style
import polars as pl
from markupsafe import Markup
from matplotlib.axes import Axes

from offpolicy.policy.kinds import LOGGED
from offpolicy.report.evaluation_tables import EvaluationTables
from offpolicy.report.plot import series, trust
from offpolicy.report.plot.canvas import Chart, figure_of, measure_of

MOST_HISTORIES = 8

# Narrow enough to be read on a phone, and for two to stand side by side on paper.
_INCHES = 4.0
_STYLE = {"svg.fonttype": "none", "svg.hashsalt": "offpolicy", "font.size": 9}
_NO_METADATA = dict.fromkeys(("Creator", "Date", "Format", "Type"))
# matplotlib numbers its groups from 1 in every file, and a page's ids must be unique.
_GROUP_ID = re.compile(r'<g id="[^"]*"')
# matplotlib's settings belong to the process, so one report at a time may borrow them.
_DRAWING = Lock()


@dataclass(frozen=True)
class Charts:
    """By policy, its weights and its ESS by step; by segment, its history."""

    weights: dict[str, Markup]
    ess: dict[str, Markup]
    history: dict[str, Markup]
    histories: int


def charts(
    result: EvaluationTables,
    policies: Sequence[str],
    weights: Mapping[str, pl.DataFrame],
    history: pl.DataFrame | None,
) -> Charts:
    steps = result.ess_by_step
    stepwise = policies if (steps["step"] > 0).any() else []
    runs = (
        {} if history is None or history.is_empty() else _by_segment(history, [LOGGED, *policies])
    )
    measure = measure_of(result)
    with _DRAWING, matplotlib.style.context(["default", _STYLE]), warnings.catch_warnings():
        # The text is drawn by the browser, which has the fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        return Charts(
            {
                name: _svg(trust.draw_weights(_axes(), bins, result.unit))
                for name, bins in weights.items()
            },
            {
                name: _svg(
                    trust.draw_ess(_axes(), steps.filter(policy=name), result.unit, legend=False)
                )
                for name in stepwise
            },
            {
                name: _svg(series.draw_history(_axes(series.history_height(rows)), rows, measure))
                for name, rows in list(runs.items())[:MOST_HISTORIES]
            },
            len(runs),
        )


def _by_segment(history: pl.DataFrame, policies: Sequence[str]) -> dict[str, pl.DataFrame]:
    rows = series.history_rows(history).filter(pl.col("policy").is_in(policies))
    return series.history_panels(rows)


def _axes(height: float = 2.5) -> Axes:
    return Chart(_INCHES, height).subplots()


def _svg(axes: Axes) -> Markup:
    text = io.StringIO()
    figure_of(axes).savefig(text, format="svg", metadata=_NO_METADATA)
    svg = text.getvalue()
    return Markup(_GROUP_ID.sub("<g", svg[svg.index("<svg") :]))
