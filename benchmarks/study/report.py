"""The study's tables and conclusions."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from benchmarks.study.cells import PERSISTENCE, WEAK_OVERLAP, Cell
from benchmarks.study.measure import Outcome
from benchmarks.study.nightly import WIDEST, Gate, Series
from benchmarks.study.scores import Rate, gains_found, marked, wrong_decisions
from benchmarks.study.trials import Kind, Scenario

MOST_WITHHELD = 0.01
EASY_WIDEST = 1.1
SHARED = ["Episodes", "Answers", "Value", "Difference", "Wrong decisions", "Real gains found"]
SHARED += ["Withheld", "Lift's width", "Width / textbook"]
ROUTES = ["RMSE / `wis`", "As a column", "`wis` alone"]
AGAINST = ["Lift's width / saved", "Newly withheld"]
GATES = ["Series", "Episodes a day", "Ever passes", "Width / fixed", "A job agrees"]


def key(cell: Cell | Scenario) -> str:
    return f"{cell.name} ({cell.episodes:,})"


def record(outcome: Outcome) -> dict:
    """What `--save` keeps of a cell. A log's width is null if its decision was withheld."""
    widths = [answer.width for answer in outcome.answers]
    given = [width for width in widths if width is not None]
    return {
        "median_width": float(np.median(given)) if given else None,
        "withheld": 1 - len(given) / len(widths),
        "logs": [answer.fingerprint for answer in outcome.answers],
        "widths": widths,
    }


@dataclass(frozen=True)
class Row:
    """A cell's outcome, beside the `saved` record of another version if there is one."""

    cell: Cell | Scenario
    outcome: Outcome
    saved: dict | None = None

    @property
    def kind(self) -> str:
        return self.cell.kind if isinstance(self.cell, Scenario) else "coverage"

    def shared(self) -> list[object]:
        outcome, kept = self.outcome, record(self.outcome)
        value, answers = outcome.value, outcome.answers
        most = MOST_WITHHELD if self.kind == Kind.SOUND else 1.0
        tight = not outcome.is_easy or (value.is_tight and outcome.difference.is_tight)
        return [
            f"{self.cell.episodes:,}",
            f"{value.answered / value.logs:.0%}",
            value,
            outcome.difference,
            wrong_decisions(answers),
            gains_found(answers),
            Rate(kept["widths"].count(None), len(answers), most),
            "-" if kept["median_width"] is None else kept["median_width"],
            marked(f"{np.median(value.widening):.2f}" if len(value.widening) else "-", tight),
        ]

    def routes(self) -> list[object]:
        if not (routes := self.outcome.routes):
            return []
        ratio = "-" if routes.error_ratio is None else f"{routes.error_ratio:.2f}"
        return [ratio, routes.by_column, routes.by_wis]

    def against(self) -> list[object]:
        """The ratio of median widths on the logs that both answer, and the logs newly withheld."""
        if self.saved is None:
            return ["-", "-"]
        theirs = zip(self.saved["logs"], self.saved["widths"], strict=True)
        same = [
            (answer.width, width)
            for answer, (log, width) in zip(self.outcome.answers, theirs, strict=False)
            if answer.fingerprint == log
        ]
        if not same:
            return ["other logs", "other logs"]
        is_sound = self.kind in ("coverage", Kind.SOUND, Kind.POWER)
        lost = sum(ours is None and saved is not None for ours, saved in same)
        withheld = Rate(lost, len(same), MOST_WITHHELD if is_sound else 1.0)
        if not (both := [pair for pair in same if None not in pair]):
            return ["-", withheld]
        ratio = np.divide(*np.median(both, axis=0))
        widest = EASY_WIDEST if self.outcome.is_easy else getattr(self.cell, "widest", None)
        return [marked(f"{ratio:.2f}", ratio <= (widest or np.inf)), withheld]

    @property
    def holds(self) -> bool:
        """Whether the default call has no ✗."""
        return not any("✗" in str(figure) for figure in (*self.shared(), *self.against()))


def gate_row(series: Series, gate: Gate) -> list[object]:
    widening = marked(f"{gate.widening:.2f}", gate.widening <= WIDEST)
    agrees = "yes" if gate.job_agrees else "no ✗"
    return [series.name, f"{series.episodes:,}", gate.passes, widening, agrees]


def conclusions(rows: list[Row]) -> Iterator[str]:
    for kind in dict.fromkeys(row.kind for row in rows):
        group = [row for row in rows if row.kind == kind]
        failed = [key(row.cell) for row in group if not row.holds]
        named = f": {'; '.join(failed)}" if failed else ""
        yield f"Of {len(group)} cells of the kind '{kind}', {len(failed)} have a ✗{named}."
    if easy := [row.outcome for row in rows if row.outcome.is_easy]:
        kinds = {"values": [o.value for o in easy], "differences": [o.difference for o in easy]}
        for kind, coverages in kinds.items():
            widths = [c.widening for c in coverages if len(c.widening)] or [np.array([np.nan])]
            yield (
                f"In {len(easy)} easy cells, {kind} are answered in at least "
                f"{min(c.answered / c.logs for c in coverages):.0%} of logs, with a median width "
                f"of at most {max(map(np.median, widths)):.2f} times the normal one, and "
                f"{max(map(np.max, widths)):.2f} at worst."
            )
    yield from _errors([r for r in rows if r.outcome.routes and r.outcome.routes.error_ratio])


def _errors(stepwise: list[Row]) -> Iterator[str]:
    main = [row for row in stepwise if row.cell not in (*WEAK_OVERLAP, *PERSISTENCE)]
    weak = [row for row in stepwise if row.cell in WEAK_OVERLAP]
    for kind, rows in (("main", main), ("weak-overlap", weak)):
        if group := [row.outcome.routes for row in rows]:
            ratio, ideal = np.exp(np.log([(o.error_ratio, o.ideal_ratio) for o in group]).mean(0))
            yield (
                f"Over {len(group)} {kind} multi-step cells, {sum(o.is_aliased for o in group)} of "
                f"them aliased, the headline's RMSE is {ratio:.2f} of that of `wis` (geometric "
                f"mean). With the true Q it would be {ideal:.2f}."
            )
