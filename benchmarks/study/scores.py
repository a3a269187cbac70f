"""What `evaluate` said on each log, and how often that was right."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import bdtrc, ndtri

import offpolicy as op
from benchmarks.study.trials import Trial

MOST_MISSED = 0.07
MOST_WRONG = 0.025
_SIMULATION_ERROR = 0.005
_ROUNDING = 1e-9
_Z = float(ndtri(0.975))
_REFUSAL = dict.fromkeys(("value", "lower", "upper", "std_error", "decision", "verdict"))


@dataclass(frozen=True)
class Answer:
    """The headline and the comparison of one log or segment, beside their truths.

    `fingerprint` tells logs apart, so that two versions are compared on the same ones.
    """

    value: dict
    lift: dict
    true_value: float
    true_lift: float
    fingerprint: str

    @property
    def width(self) -> float | None:
        """Of the lift's interval; None if the log is refused or the decision withheld."""
        if self.lift["lower"] is None or self.value["verdict"] == "insufficient":
            return None
        return self.lift["upper"] - self.lift["lower"]


def ask(trial: Trial, **options: object) -> tuple[list[Answer], op.Evaluation | None]:
    """An answer for each segment, and the whole result unless the log was refused."""
    try:
        result = trial.evaluate(**options)
    except op.InputError:
        by = trial.options.get("by")
        result, pairs = None, [(_REFUSAL, _REFUSAL)] * (trial.frame[by].n_unique() if by else 1)
    else:
        baseline = "logged" if trial.rival is None else "rival"
        values = result.headlines.filter(policy="new").to_dicts()
        lifts = result.comparisons.filter(policy="new", baseline=baseline).to_dicts()
        pairs = zip(values, lifts, strict=True)
    log = f"{len(trial.frame)} {trial.frame['reward'].sum():.9g} {trial.value:.6g}"
    return [Answer(*pair, trial.value, trial.lift, log) for pair in pairs], result


@dataclass(frozen=True)
class Rate:
    """How often something happened, and the `most` that is allowed."""

    count: int
    total: int
    most: float = 1.0

    @property
    def holds(self) -> bool:
        """False only if it happened so often that chance cannot explain it."""
        return not self.count or bdtrc(self.count - 1, self.total, self.most) > _SIMULATION_ERROR

    def __str__(self) -> str:
        return marked(f"{self.count / self.total:.1%}", self.holds) if self.total else "-"


def marked(text: str, holds: bool) -> str:
    return text if holds else f"{text} ✗"


@dataclass(frozen=True)
class Coverage:
    """Of one kind of interval: how many logs got one, how many cover, and their widths."""

    logs: int
    answered: int
    covered: int
    widening: np.ndarray

    @classmethod
    def of(cls, rows: Sequence[tuple[dict, float]]) -> "Coverage":
        """From each log's interval and truth."""
        given = [(row, truth) for row, truth in rows if row["lower"] is not None]
        covered = sum(r["lower"] - _ROUNDING <= t <= r["upper"] + _ROUNDING for r, t in given)
        widths = [
            (r["upper"] - r["lower"]) / (2 * _Z * r["std_error"])
            for r, _ in given
            if r["std_error"]
        ]
        return cls(len(rows), len(given), covered, np.array(widths))

    @property
    def holds(self) -> bool:
        return Rate(self.answered - self.covered, self.answered, MOST_MISSED).holds

    @property
    def is_tight(self) -> bool:
        if self.answered < 0.95 * self.logs:
            return False
        return bool(np.median(self.widening) <= 1.1 and self.widening.max() <= 1.3)

    def __str__(self) -> str:
        return marked(f"{self.covered / self.answered:.1%}", self.holds) if self.answered else "-"


def value_coverage(answers: Sequence[Answer]) -> Coverage:
    return Coverage.of([(answer.value, answer.true_value) for answer in answers])


def lift_coverage(answers: Sequence[Answer]) -> Coverage:
    return Coverage.of([(answer.lift, answer.true_lift) for answer in answers])


def wrong_decisions(answers: Sequence[Answer]) -> Rate:
    """On the side that has more: a decision whose true lift is 0 or of the other sign."""
    counts = (
        sum(a.lift["decision"] == decision and sign * a.true_lift <= _ROUNDING for a in answers)
        for decision, sign in (("better", 1), ("worse", -1))
    )
    return Rate(max(counts), len(answers), MOST_WRONG)


def gains_found(answers: Sequence[Answer]) -> Rate:
    gains = [answer for answer in answers if answer.true_lift > _ROUNDING]
    return Rate(sum(answer.lift["decision"] == "better" for answer in gains), len(gains))
