"""The verdict on a headline estimate, and its reason in words."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from offpolicy.estimators.trust import Z_LIMIT

Verdict: TypeAlias = Literal["ok", "caution", "insufficient"]

LEAST_ESS = 30
MOST_MISS = 0.25
MOST_WIDENING = 1.5


@dataclass(frozen=True)
class Evidence:
    """What the verdict on one policy in one segment rests on.

    Attributes:
        units: How many independent units there are, and `unit` what they are called.
        widening: The interval's width over the textbook interval's.
        unseen: The target's probability on actions that the log cannot speak for.
        clipped: The share of the weight that clipping removed.
        constant: Whether all returns are equal.
        learned_here: Whether the policy was learned from these episodes.
        estimated: Whether the propensities are estimates.
    """

    units: float
    unit: str
    ess: float
    miss: float
    z: float
    mean_weight: float
    widening: float
    unseen: float
    clipped: float
    constant: bool
    learned_here: bool
    estimated: bool


def judge(evidence: Evidence) -> tuple[Verdict, str | None]:
    if lacking := _lacking(evidence):
        return "insufficient", " ".join(lacking)
    if doubts := _doubts(evidence):
        return "caution", " ".join(doubts)
    return "ok", None


def _lacking(e: Evidence) -> list[str]:
    if e.learned_here:
        return [
            "The policy was learned from these episodes, so this value flatters it. Hold episodes "
            "out with `offpolicy split` (op.split): learn on one part and evaluate on the other."
        ]
    reasons = []
    if e.unseen > MOST_MISS:
        reasons.append(
            f"{_percent(e.unseen)} of the policy's probability is on actions that the log does "
            "not show. Log a policy that tries them, or check that both spell the actions alike."
        )
    elif e.clipped > MOST_MISS:
        reasons.append(f"Clipping removed {_percent(e.clipped)} of the weight. Raise the cap.")
    elif e.miss >= 1 or e.ess == 0:
        reasons.append(
            "No logged episode follows the policy to its end. Log a policy that is closer to it."
        )
    elif e.ess < LEAST_ESS * (1 - 1e-9):
        needed = float(f"{e.units * LEAST_ESS / e.ess:.2g}")
        reasons.append(
            f"The effective sample size is {e.ess:.3g} of {e.units:,.0f} {e.unit}s, and "
            f"{LEAST_ESS} is the least that can be trusted. That takes about {needed:,.0f} "
            f"{e.unit}s or more"
            + (", or a policy closer to the logger." if e.ess < 0.99 * e.units else ".")
        )
    elif e.miss > MOST_MISS:
        reasons.append(
            f"The weights account for only {_percent(1 - e.miss)} of the policy's probability: "
            "the log lacks episodes that it would often produce, or the propensities are wrong."
        )
    if e.constant:
        reasons.append("All returns are equal, so the log does not show how much they can vary.")
    return reasons


def _doubts(e: Evidence) -> list[str]:
    reasons = []
    if e.estimated:
        reasons.append(
            "The propensities are estimated, which assumes that the logger acted on nothing "
            "but the logged state. The log cannot confirm that."
        )
    if e.unseen > 0:
        reasons.append(
            f"{_percent(e.unseen)} of the policy's probability is on actions that the log does "
            "not show; the interval allows for them."
        )
    if e.clipped > 0:
        reasons.append(
            f"Clipping removed {_percent(e.clipped)} of the weight; the interval allows for it."
        )
    if abs(e.z) > Z_LIMIT and not reasons:
        reasons.append(
            f"The mean weight is {e.mean_weight:.3g}, further from 1 than chance explains: check "
            "the propensities, and that the logger tries every action of the policy."
        )
    if e.widening > MOST_WIDENING and not reasons:
        reasons.append(
            f"A few {e.unit}s carry much of the estimate, so the interval is widened for "
            "those not yet seen. More data would narrow it."
        )
    return reasons


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%" if share >= 1e-4 else "Under 0.01%"
