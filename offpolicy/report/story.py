"""An evaluation told in paragraphs, for its summary and for the head of its page."""

from collections import Counter
from collections.abc import Sequence

import polars as pl

from offpolicy.errors import counted, listed
from offpolicy.policy.kinds import LOGGED
from offpolicy.report.evaluation_tables import EvaluationTables
from offpolicy.report.outcomes import OUTCOME, judged
from offpolicy.report.wording import (
    OUTCOME_WORDS,
    Row,
    Terms,
    called,
    decision_sentence,
    lift_words,
    opening,
    segments_sentence,
    value_sentence,
    verdicts_sentence,
)

_NAMED = 5
_PROMISE = ("better", "undecided", "worse", "insufficient")


def answers(result: EvaluationTables) -> list[str]:
    """A paragraph for each policy, its decision first, and then one for the baseline.

    Many candidates get one for the first of them, and one for their ranking.
    """
    whole = result.overall or result
    names = [leader(whole)] if whole.ranking is not None else whole.decisions["policy"].to_list()
    paragraphs = [
        "\n".join(filter(None, [_policy_paragraph(whole, name), by_segment(result, name)]))
        for name in names
    ]
    paragraphs += [] if whole.ranking is None else [tally(whole)]
    last = [
        baseline_sentence(whole),
        *[_logged_by_segment(result)] * (bool(result.by) and not names),
    ]
    return [*paragraphs, " ".join(last)]


def leader(result: EvaluationTables) -> str:
    """The candidate to speak of first: by its decision over all metrics, and then by its gain."""
    outcomes = outcomes_of(result)
    lifts = result.by_metric()[0].lifts.filter(pl.col("policy").is_in(list(outcomes)))
    gain: pl.Expr = pl.when(pl.col("lower").is_not_null()).then("difference")
    if result.ranking is not None:
        lifts, gain = (
            lifts.join(result.ranking.select("policy", "expected"), "policy"),
            pl.col("expected"),
        )
    places = {name: _PROMISE.index(own) for name, own in outcomes.items()}
    keys, falling = (
        [pl.col("policy").replace_strict(places), gain],
        [False, not result.terms.lower_is_better],
    )
    return str(
        lifts.sort(keys, descending=falling, nulls_last=True, maintain_order=True)["policy"][0]
    )


def headline(result: EvaluationTables, policy: str) -> str:
    """The one decision on a policy, over all metrics."""
    leading, *guardrails = result.by_metric()
    lift = _row(leading.lifts, policy)
    if not guardrails:
        return decision_sentence(lift, leading.terms)
    name, against, first = called(policy), leading.terms.against, repr(leading.terms.metric)
    decision = _row(result.decisions, policy)
    gains = f"it gains in {first}, but " * (lift["decision"] == "better")
    if decision["decision"] == "better":
        others = listed(each.terms.metric for each in guardrails)
        return opening(
            f"{name} is better than {against}: it gains in {first}, and is safe in {others}."
        )
    if decision["held_by"] == leading.terms.metric:
        return decision_sentence(lift, leading.terms)
    terms = result.of_metric(decision["held_by"]).terms
    beyond = f" by more than its margin of {terms.tolerance}" * bool(terms.margin)
    if decision["decision"] == "worse":
        harm = f"{gains}it harms {terms.metric!r}{beyond}"
        return opening(f"{name} fails a guardrail, compared with {against}: {harm}.")
    harm = f"{gains}it may harm {terms.metric!r}{beyond}"
    return opening(f"{name} is not yet shown to be safe, compared with {against}: {harm}.")


def guardrail_state(lift: Row, terms: Terms) -> str:
    """Whether a guardrail `holds`, `fails`, is `unproven`, or is `insufficient`."""
    if lift["lower"] is None:
        return "insufficient"
    least_harm = lift["lower"] if terms.lower_is_better else -lift["upper"]
    return "holds" if lift["no_worse"] else "fails" if least_harm > terms.margin else "unproven"


def value_of(result: EvaluationTables, policy: str, name: str = "It") -> str:
    """Its value in the leading metric."""
    leading = result.by_metric()[0]
    return value_sentence(_row(leading.headlines, policy), leading.terms, result.confidence, name)


def baseline_sentence(result: EvaluationTables) -> str:
    return " ".join(
        value_of(own, result.baseline, repr(result.baseline)) for own in result.by_metric()
    )


def confounding(result: EvaluationTables, policy: str) -> str:
    """How much hidden confounding the decision can bear: `better` rests on every metric."""
    decision = _row(result.decisions, policy)
    if result.sensitivity is None or decision["decision"] == "undecided":
        return ""
    rows = result.sensitivity.filter(policy=policy)
    ratios = (rows.filter(metric=decision["held_by"]) if decision["held_by"] else rows)[
        "odds_ratio"
    ]
    if (ratio := min(ratios.drop_nulls(), default=None)) is None:
        return ""
    return (
        "Something unrecorded could overturn this, if it multiplied the odds of an action by "
        f"{ratio:.3g} or more."
    )


def tally(result: EvaluationTables) -> str:
    """How many policies have each outcome, and whether the leader may lead by chance."""
    outcomes = Counter(outcomes_of(result).values())
    counts = ", ".join(
        f"{outcomes[kind]} {words}" for kind, words in OUTCOME_WORDS.items() if outcomes[kind]
    )
    sentences = [
        f"Against {result.terms.against}, of {counted(outcomes.total(), 'policy')}: {counts}."
    ]
    name, pairs = leader(result), result.by_metric()[0].comparisons
    winners = [other for other, own in outcomes_of(result).items() if own == "better"]
    beaten = {
        *pairs.filter(policy=name, decision="better")["baseline"],
        *pairs.filter(baseline=name, decision="worse")["policy"],
    }
    of_those = " of those" * (result.metrics.height > 1)
    if rivals := [other for other in winners if other not in {name, *beaten}]:
        unproven = f"is not shown to beat {listed(rivals, _NAMED)}"
        sentences.append(f"{name!r} has the largest gain{of_those}, but {unproven}.")
    elif len(winners) > 1:
        sentences.append(f"{name!r} is also shown to beat the other better ones.")
    if result.ranking is not None and winners:
        change = result.terms.change(_row(result.ranking, name)["expected"])
        sentences.append(f"Allowing for the luck in many tries, expect {change} of {name!r}.")
    return " ".join(sentences)


def outcomes_of(result: EvaluationTables) -> dict[str, str]:
    """Each candidate's decision over all metrics, or `insufficient` if the leading one has none.

    The logger is a candidate only if nothing else is compared with the baseline.
    """
    leading = dict(judged(result.by_metric()[0].lifts).select("policy", OUTCOME).iter_rows())
    is_candidate = (pl.col("policy") != LOGGED) | (pl.len() == 1)
    decisions = result.decisions.filter(is_candidate).select("policy", "decision").iter_rows()
    return {
        name: leading[name] if (own, leading[name]) == ("undecided", "insufficient") else own
        for name, own in decisions
    }


def by_segment(result: EvaluationTables, policy: str) -> str:
    """The leading metric over the segments, and any guardrail that differs between them."""
    if not result.by:
        return ""
    sentences = []
    for place, own in enumerate(result.by_metric()):
        assert own.heterogeneity is not None
        if (test := _row(own.heterogeneity, policy))["differs"] or not place:
            sentences.append(
                segments_sentence(
                    own.lifts.filter(policy=policy).to_dicts(), own.by, own.terms, test
                )
            )
    leading = result.by_metric()[0].headlines.filter(policy=policy)
    return " ".join([*sentences, verdicts_sentence(leading.to_dicts())])


def _policy_paragraph(result: EvaluationTables, policy: str) -> str:
    if result.metrics.height == 1:
        sentences = headline(result, policy), value_of(result, policy), confounding(result, policy)
        return " ".join(filter(None, sentences))
    lines = [_metric_line(own, policy, bool(place)) for place, own in enumerate(result.by_metric())]
    head = " ".join(filter(None, [headline(result, policy), confounding(result, policy)]))
    return "\n".join([head, *lines, *_doubts(result.headlines.filter(policy=policy).to_dicts())])


def _metric_line(result: EvaluationTables, policy: str, is_guardrail: bool) -> str:
    terms, lift, value = result.terms, _row(result.lifts, policy), _row(result.headlines, policy)
    if lift["lower"] is None:
        return f"- {terms.metric!r}: too little evidence."
    state = lift["decision"]
    if is_guardrail:
        words = {"unproven": "is not shown to hold"}.get(own := guardrail_state(lift, terms), own)
        state = f"the guardrail {words}" + f" (margin {terms.tolerance})" * (
            own != "holds" or bool(terms.margin)
        )
    level = terms.number(value["value"])
    return f"- {terms.metric!r}: {state}, {lift_words(lift, terms)}, to {level}."


def _doubts(estimates: Sequence[Row]) -> list[str]:
    """Each reason once, with the metrics that it is about."""
    kinds: dict[tuple[str, str], list[str]] = {}
    for row in (row for row in estimates if row["verdict"] != "ok"):
        kinds.setdefault((row["verdict"], row["reason"]), []).append(row["metric"])
    return [
        f"Evidence for {listed(names)}: {verdict}. {reason}"
        for (verdict, reason), names in kinds.items()
    ]


def _logged_by_segment(result: EvaluationTables) -> str:
    leading = result.by_metric()[0]
    rows, terms = leading.headlines.filter(policy=LOGGED).to_dicts(), leading.terms
    values = sorted(row["value"] for row in rows if row["value"] is not None) or [0.0]
    span = f"from {terms.number(values[0])} to {terms.number(values[-1])} {terms.measure}"
    over = f"Over {counted(len(rows), 'segment')}"
    return f"{over}, the logged policy earned {span}. {verdicts_sentence(rows)}"


def _row(table: pl.DataFrame, policy: str) -> Row:
    return table.row(table["policy"].index_of(policy), named=True)
