"""An evaluation in words that a product manager can read."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from offpolicy.errors import counted, described, listed

Row: TypeAlias = Mapping[str, Any]

OUTCOME_WORDS = {
    "better": "better",
    "worse": "worse",
    "undecided": "undecided",
    "insufficient": "short of evidence",
}
_SEGMENTS_NAMED = 5


def amount(value: float, precision: float | None = None, *, signed: bool = False) -> str:
    """A number with four digits, or with as many more as tell apart steps of `precision`."""
    sign = "+" if signed else ""
    if not value or not 1e-7 <= abs(value) < 1e15:
        return f"{value:{sign}.4g}"
    finest = min(abs(value) / 100, precision or math.inf)
    return f"{value:{sign},.{min(12, max(0, 1 - math.floor(math.log10(finest))))}f}"


def span(row: Row, *, signed: bool = False) -> str:
    """A row's interval, as 'a to b'."""
    width = row["upper"] - row["lower"]
    return " to ".join(amount(row[bound], width, signed=signed) for bound in ("lower", "upper"))


def decision_sentence(comparison: Row) -> str:
    """What one comparison with the logger decides."""
    name = repr(comparison["policy"])
    if comparison["lower"] is None:
        return f"This log cannot tell whether {name} is better than the logged policy."
    if comparison["lower"] == comparison["upper"] == 0:
        return f"{name} acts just as the logged policy does on this log."
    lift = f"{amount(comparison['difference'], signed=True)} per episode"
    if comparison["relative_lower"] is not None:
        lift += f" or {comparison['relative']:+.1%}"
    lift = f"{lift} (plausibly {span(comparison, signed=True)})"
    if comparison["decision"] == "undecided":
        return f"{name} is not shown to be better or worse than the logged policy: {lift}."
    return f"{name} is {comparison['decision']} than the logged policy: {lift}."


def value_sentence(estimate: Row, confidence: float) -> str:
    """What one headline estimate says, with its verdict."""
    is_logged = estimate["policy"] == "logged"
    subject = "The logged policy earned" if is_logged else "It would have earned about"
    if estimate["lower"] is None and not is_logged:
        return f"No estimate can be trusted (insufficient). {estimate['reason']}"
    if estimate["lower"] is None:
        return f"{subject} {amount(estimate['value'])} per episode. {estimate['reason']}"
    value = amount(estimate["value"], estimate["upper"] - estimate["lower"])
    sentence = f"{subject} {value} per episode ({100 * confidence:g}% interval {span(estimate)})."
    if estimate["verdict"] == "caution":
        return f"{sentence} Evidence for this estimate: caution. {estimate['reason']}"
    return sentence if is_logged else f"{sentence} Evidence for this estimate: ok."


def segments_sentence(comparisons: Sequence[Row], by: Sequence[str]) -> str:
    """What one policy's comparisons with the logger decide over all segments."""
    outcomes = ["insufficient" if row["lower"] is None else row["decision"] for row in comparisons]
    counts = Counter(outcomes)
    parts = [
        f"{word} in {counts[outcome]:,}"
        for outcome, word in OUTCOME_WORDS.items()
        if counts[outcome]
    ]
    sentence = (
        f"Against the logged policy, over {counted(len(comparisons), 'segment')}, "
        f"{comparisons[0]['policy']!r} is {', '.join(parts)}."
    )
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
