"""The sentence that a report opens with, and what limits trust in it."""

import re
from collections import Counter
from dataclasses import dataclass

import polars as pl

from offpolicy.errors import counted, described, listed
from offpolicy.policy.kinds import LOGGED
from offpolicy.report.evaluation_tables import EvaluationTables
from offpolicy.report.outcomes import (
    INSUFFICIENT,
    OUTCOME,
    POINT,
    lifts_of,
    ranked,
    segment_columns,
)
from offpolicy.report.wording import (
    OUTCOME_WORDS,
    Row,
    decision_sentence,
    segments_sentence,
    value_sentence,
)

_NAMED = 5
_FIGURE = re.compile(r"\d[\d.,e+-]*")


@dataclass(frozen=True)
class Decision:
    """The answer, the paragraphs that go with it, and the outcome whose colour it takes."""

    sentence: str
    details: list[str]
    outcome: str = "undecided"


@dataclass(frozen=True)
class Doubt:
    """One kind of reason not to trust a policy's estimate, and the segments that it is about."""

    policy: str
    verdict: str
    reason: str
    segments: list[str]


def decision(result: EvaluationTables) -> Decision:
    lifts = ranked(lifts_of(result.comparisons))
    if result.by:
        return _over_segments(result, lifts)
    values = {
        r["policy"]: value_sentence(r, result.confidence) for r in result.headlines.rows(named=True)
    }
    if lifts.is_empty():
        return Decision(values[LOGGED], ["No other policy was evaluated."])
    best = lifts.row(0, named=True)
    if lifts.height == 1:
        details = [values[best["policy"]], values[LOGGED]]
        return Decision(decision_sentence(best), details, best[OUTCOME])
    counts = Counter(lifts[OUTCOME])
    tally = ", ".join(
        f"{counts[kind]} {words}" for kind, words in OUTCOME_WORDS.items() if counts[kind]
    )
    details = [f"Against the logged policy, of {counted(lifts.height, 'policy')}: {tally}."]
    winners = lifts.filter(decision="better")
    if winners.is_empty():
        return Decision(_no_winner(counts), [*details, values[LOGGED]])
    best = winners.row(0, named=True)
    details = [values[best["policy"]], f"{details[0]} {_lead(best, winners, result)}".strip()]
    return Decision(decision_sentence(best), [*details, values[LOGGED]], "better")


def doubts_by_kind(result: EvaluationTables) -> list[Doubt]:
    """The reasons behind every verdict but ok. Those that differ only in figures count once."""
    kinds: dict[tuple[str, str, str], Doubt] = {}
    for row in result.headlines.filter(pl.col("verdict") != "ok").iter_rows(named=True):
        kind = row["policy"], row["verdict"], _FIGURE.sub("", row["reason"])
        doubt = kinds.setdefault(kind, Doubt(row["policy"], row["verdict"], row["reason"], []))
        if result.by:
            doubt.segments.append(described({key: row[key] for key in result.by}))
    return sorted(kinds.values(), key=lambda doubt: doubt.verdict != INSUFFICIENT)


def _no_winner(counts: Counter[str]) -> str:
    policies = f"the {counts.total()} policies"
    if set(counts) == {INSUFFICIENT}:
        return f"This log cannot tell whether any of {policies} is better than the logged policy."
    return f"None of {policies} is shown to be better than the logged policy."


def _lead(best: Row, winners: pl.DataFrame, result: EvaluationTables) -> str:
    """Whether the largest lift is shown to beat the other gains, or may lead by chance."""
    name, pairs = best["policy"], result.comparisons
    beaten = {
        *pairs.filter(policy=name, decision="better")["baseline"],
        *pairs.filter(baseline=name, decision="worse")["policy"],
    }
    if rivals := [other for other in winners["policy"] if other not in {name, *beaten}]:
        return f"{name!r} has the largest gain, but is not shown to beat {listed(rivals, _NAMED)}."
    return f"{name!r} is also shown to beat the other better ones." if winners.height > 1 else ""


def _over_segments(result: EvaluationTables, lifts: pl.DataFrame) -> Decision:
    segments = counted(result.headlines.filter(policy=LOGGED).height, "segment")
    policies = lifts["policy"].n_unique()
    if not policies:
        return Decision(
            f"What the logged policy earned, in {segments}.", ["No other policy was evaluated."]
        )
    if policies > 1 and not _count(lifts, "better"):
        return Decision(
            f"None of the {policies} policies is shown to be better than the logged policy in any "
            f"of {segments}.",
            [],
        )
    best = _leader(result)
    # The colour must not promise more than all the segments show.
    outcome = next((o for o in ("better", "worse") if _count(best, o) == best.height), "undecided")
    lead = (
        f"Of the {policies} policies, this is the one with the largest estimated gain over the "
        "segments, among those that are better in any. Evaluate without segments to test that."
    )
    sentence = segments_sentence(best.to_dicts(), segment_columns(best))
    return Decision(sentence, [lead] if policies > 1 else [], outcome)


def _leader(result: EvaluationTables) -> pl.DataFrame:
    """The lifts of the policy that gains most, each segment counted by its episodes."""
    episodes = result.diagnostics.filter(policy=LOGGED)["episodes"]
    return max(
        lifts_of(result.comparisons).partition_by("policy", maintain_order=True),
        key=lambda rows: (_count(rows, "better") > 0, (rows[POINT] * episodes).sum()),
    )


def _count(lifts: pl.DataFrame, outcome: str) -> int:
    return int((lifts[OUTCOME] == outcome).sum())
