"""The sentence that a report opens with, and what limits trust in it."""

import re
from dataclasses import dataclass

import polars as pl

from offpolicy.errors import counted, described
from offpolicy.report import story
from offpolicy.report.evaluation_tables import EvaluationTables
from offpolicy.report.outcomes import INSUFFICIENT

_MOST_TOLD = 3
_FIGURE = re.compile(r"\d[\d.,e+-]*")


@dataclass(frozen=True)
class Decision:
    """The answer, its paragraphs, the outcome whose colour it takes, and the policy it is of."""

    sentence: str
    details: list[str]
    outcome: str = "undecided"
    policy: str | None = None


@dataclass(frozen=True)
class Doubt:
    """One kind of reason not to trust a policy's estimate, and the segments that it is about."""

    policy: str
    verdict: str
    reason: str
    segments: list[str]


def decision(result: EvaluationTables) -> Decision:
    """The decision over the whole log and all metrics. What segments add comes after it."""
    whole = result.overall or result
    if whole.decisions.is_empty():
        return Decision(story.answers(result)[-1], ["No other policy was evaluated."])
    outcomes, name = story.outcomes_of(whole), story.leader(whole)
    sentence, outcome = story.headline(whole, name), outcomes[name]
    details = [
        story.value_of(whole, name) * (whole.metrics.height == 1),
        story.confounding(whole, name),
    ]
    has_guardrails = whole.metrics.height > 1
    if len(outcomes) > 1 and outcome != "better":
        policies, against = f"the {counted(len(outcomes), 'policy')}", whole.terms.against
        details, outcome = [sentence * has_guardrails], "undecided"
        sentence = f"None of {policies} is shown to be better than {against}."
        if set(outcomes.values()) == {INSUFFICIENT}:
            sentence = f"This log cannot tell whether any of {policies} is better than {against}."
    if has_guardrails and len(outcomes) <= _MOST_TOLD:
        details += [story.headline(whole, other) for other in outcomes if other != name]
    details += [story.tally(whole) * (len(outcomes) > 1), story.by_segment(result, name)]
    details.append(story.baseline_sentence(whole) * (whole.metrics.height == 1))
    return Decision(sentence, list(filter(None, details)), outcome, name)


def doubts_by_kind(result: EvaluationTables) -> list[Doubt]:
    """The reasons behind every verdict but ok, those for the whole log before the segments'."""
    doubts = [doubt for own in (result.overall, result) if own for doubt in _doubts(own)]
    return sorted(doubts, key=lambda doubt: doubt.verdict != INSUFFICIENT)


def _doubts(result: EvaluationTables) -> list[Doubt]:
    """Reasons that differ only in their figures count once."""
    kinds: dict[tuple[str, str, str], Doubt] = {}
    for row in result.headlines.filter(pl.col("verdict") != "ok").iter_rows(named=True):
        subject = row["policy"] + f", {row['metric']}" * (result.metrics.height > 1)
        kind = subject, row["verdict"], _FIGURE.sub("", row["reason"])
        doubt = kinds.setdefault(kind, Doubt(subject, row["verdict"], row["reason"], []))
        if result.by:
            doubt.segments.append(described({key: row[key] for key in result.by}))
    return list(kinds.values())
