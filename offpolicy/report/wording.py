"""An evaluation in words that a product manager can read."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from offpolicy.errors import counted, described, listed
from offpolicy.policy.kinds import LOGGED

Row: TypeAlias = Mapping[str, Any]

OUTCOME_WORDS = {
    "better": "better",
    "worse": "worse",
    "undecided": "undecided",
    "insufficient": "short of evidence",
}
MOST_UNRANKED = 5
"""More candidates than this are ranked."""
_SEGMENTS_NAMED = 5


def amount(value: float, precision: float | None = None, *, signed: bool = False) -> str:
    """A number with four digits, or with as many more as tell apart steps of `precision`."""
    sign = "+" if signed else ""
    if not value or not 1e-7 <= abs(value) < 1e15:
        return f"{value + 0.0:{sign}.4g}"
    finest = min(abs(value) / 100, precision or math.inf)
    return f"{value:{sign},.{min(12, max(0, 1 - math.floor(math.log10(finest))))}f}"


@dataclass(frozen=True)
class Terms:
    """How to speak of one metric. The first seven fields are a row of the result's `metrics`.

    Attributes:
        unit: What an episode is called.
        is_named: Whether sentences name the metric.
    """

    metric: str
    kind: str
    per: str | None
    share: float | None
    lower_is_better: bool
    margin: float
    is_rate: bool
    unit: str
    baseline: str
    is_named: bool

    @property
    def against(self) -> str:
        return called(self.baseline)

    @property
    def measure(self) -> str:
        """What follows a number, as in "3.2 per row"."""
        share = 100 * (self.share or 0)
        by_kind = {"quantile": f"at the {share:g}% quantile", "cvar": f"in the worst {share:g}%"}
        if self.is_rate:
            return f"of {self.per!r}" if self.per else f"of {self.unit}s"
        return by_kind.get(self.kind, f"per {self.per!r}" if self.per else f"per {self.unit}")

    def number(self, value: float, precision: float | None = None, *, signed: bool = False) -> str:
        """A value, or if `signed` a lift. A rate's is in percent, or in percentage points."""
        if not self.is_rate:
            return amount(value, precision, signed=signed)
        return amount(100 * value, precision and 100 * precision, signed=signed) + "%" * (
            not signed
        )

    def span(self, row: Row, *, signed: bool = False) -> str:
        """A row's interval, as 'a to b'."""
        width = row["upper"] - row["lower"]
        return " to ".join(
            self.number(row[end], width, signed=signed) for end in ("lower", "upper")
        )

    def change(self, lift: float) -> str:
        return f"{self.number(lift, signed=True)} {'points' if self.is_rate else self.measure}"

    @property
    def tolerance(self) -> str:
        if not (self.is_rate and self.margin):
            return f"{self.margin:g}"
        points = f"{100 * self.margin:g}"
        return f"{points} point{'s' * (points != '1')}"


def called(policy: str) -> str:
    return "the logged policy" if policy == LOGGED else repr(policy)


def opening(words: str) -> str:
    """The words with a capital, unless they start with a user's name."""
    return words[:1].upper() + words[1:]


def lift_words(comparison: Row, terms: Terms) -> str:
    lift = terms.change(comparison["difference"])
    if comparison["relative_lower"] is not None:
        lift += f" or {comparison['relative'] + 0.0:+.1%}"
    return f"{lift} (plausibly {terms.span(comparison, signed=True)})"


def decision_sentence(comparison: Row, terms: Terms) -> str:
    """What one comparison with the baseline decides."""
    name, against = called(comparison["policy"]), terms.against
    against += f" in {terms.metric!r}" * terms.is_named
    if comparison["lower"] is None:
        return f"This log cannot tell whether {name} is better than {against}."
    if comparison["lower"] == comparison["upper"] == 0:
        if terms.kind == "quantile":
            return opening(f"{name} equals {against}.")
        return f"Nothing in this log tells {name} apart from {terms.against}."
    is_decided = comparison["decision"] != "undecided"
    outcome = comparison["decision"] if is_decided else "not shown to be better or worse"
    return opening(f"{name} is {outcome} than {against}: {lift_words(comparison, terms)}.")


def value_sentence(estimate: Row, terms: Terms, confidence: float, name: str = "It") -> str:
    """What one headline estimate says, with its verdict."""
    is_logged = estimate["policy"] == LOGGED
    verb = ("earned", "had")[terms.is_rate or terms.lower_is_better or terms.kind != "mean"]
    verb += f" {terms.metric!r} in" * terms.is_rate
    subject = f"The logged policy {verb}" if is_logged else f"{name} would have {verb} about"
    if terms.is_named and not terms.is_rate:
        subject = f"In {terms.metric!r}, {subject[0].lower()}{subject[1:]}"
    if estimate["lower"] is None and not (is_logged and estimate["value"] is not None):
        whose = "" if name == "It" else f" for {name}"
        return f"No estimate{whose} can be trusted (insufficient). {estimate['reason']}"
    if estimate["lower"] is None:
        return f"{subject} {terms.number(estimate['value'])} {terms.measure}. {estimate['reason']}"
    value = terms.number(estimate["value"], estimate["upper"] - estimate["lower"])
    interval = f"{100 * confidence:g}% interval {terms.span(estimate)}"
    sentence = f"{subject} {value} {terms.measure} ({interval})."
    if estimate["verdict"] == "caution":
        return f"{sentence} Evidence for this estimate: caution. {estimate['reason']}"
    return sentence if is_logged else f"{sentence} Evidence for this estimate: ok."


def segments_sentence(
    comparisons: Sequence[Row], by: Sequence[str], terms: Terms, test: Row
) -> str:
    """What one policy's lifts decide by segment. Segments are named only if they differ."""
    outcomes = ["insufficient" if row["lower"] is None else row["decision"] for row in comparisons]
    counts = Counter(outcomes)
    parts = [
        f"{word} in {counts[outcome]:,}"
        for outcome, word in OUTCOME_WORDS.items()
        if counts[outcome]
    ]
    against = terms.against + f" in {terms.metric!r}" * terms.is_named
    name, segments = called(comparisons[0]["policy"]), counted(len(comparisons), "segment")
    sentence = f"Against {against}, over {segments}, {name} is {', '.join(parts)}."
    if test["p_value"] is None:
        return sentence
    chance = "p < 0.001" if test["p_value"] < 0.001 else f"p = {test['p_value']:.2g}"
    if not test["differs"]:
        return f"{sentence} They are not shown to differ ({chance}): go by the overall result."
    sentence += f" The lift differs between the segments ({chance})."
    for decision in ("better", "worse"):
        where = [
            described({key: row[key] for key in by})
            for row in comparisons
            if row["decision"] == decision
        ]
        if 0 < len(where) <= _SEGMENTS_NAMED:
            sentence += f" {decision.capitalize()} for {'; '.join(where)}."
    return sentence


def verdicts_sentence(estimates: Sequence[Row]) -> str:
    """How many of a policy's segments get each verdict short of `ok`, with one's reason."""
    sentences = []
    for verdict in ("caution", "insufficient"):
        if rows := [row for row in estimates if row["verdict"] == verdict]:
            example = "" if len({row["reason"] for row in rows}) == 1 else "For example: "
            where = counted(len(rows), "segment")
            sentences.append(f"Evidence: {verdict} in {where}. {example}{rows[0]['reason']}")
    return " ".join(sentences) or "Evidence for these estimates: ok in every segment."


def overlap_note(names: Sequence[str]) -> str:
    return (
        f"Assumes that the logger could take every action of {listed(names)}. That is checked in "
        "full only if the policy and the logger (--behavior) give every action's probability."
    )
