"""The verdict on a headline estimate, and its reason in words."""

from dataclasses import dataclass
from typing import Literal, TypeAlias

from offpolicy.errors import counted
from offpolicy.inference import calibration

Verdict: TypeAlias = Literal["ok", "caution", "insufficient"]

_DETERMINISTIC = (
    " That includes rows with a propensity of 1, where the logger tried nothing else. If it "
    "explores in some rows, log its probability of the action before that coin is tossed: the "
    "mixture of both branches."
)


@dataclass(frozen=True)
class Evidence:
    """What the verdict on one policy in one segment rests on.

    Attributes:
        objection: What an audit has found against the answer.
        model_may_help: Whether a Markov model could be fitted, and was not asked for.
        units: How many independent units there are, and `unit` what they are called.
        widening: The interval's width over the textbook interval's.
        unseen: The target's probability on actions that the log cannot speak for.
        forgone: The part of that which lies in rows with a propensity of 1.
        clipped: The share of the weight that clipping removed.
        weightless: Whether every final weight is 0.
        mismatched: Whether the user's V̂ contradicts their Q̂.
        constant: Whether all returns are equal.
        estimated: Whether the propensities are estimates.
    """

    objection: str | None
    model_may_help: bool
    units: float
    unit: str
    ess: float
    miss: float
    z: float
    mean_weight: float
    widening: float
    unseen: float
    forgone: float
    clipped: float
    weightless: bool
    mismatched: bool
    constant: bool
    estimated: bool
    one_step: bool


def judge(evidence: Evidence) -> tuple[Verdict, str | None]:
    if lacking := _lacking(evidence):
        return "insufficient", " ".join(lacking)
    if doubts := _doubts(evidence):
        return "caution", " ".join(doubts)
    return "ok", None


def _lacking(e: Evidence) -> list[str]:
    reasons = [reason] if (reason := e.objection or _too_little(e)) else []
    lacks_support = e.mismatched or max(e.unseen, e.clipped) > calibration.MOST_MISSED
    if reasons and e.model_may_help and not (lacks_support or e.constant):
        reasons.append(
            "If the state holds all that matters for what follows, say so with --assume markov "
            '(assume="markov"), and a fitted model may answer.'
        )
    if e.constant:
        reasons.append(
            "All returns are equal, so the log does not show how much they can vary. If you know, "
            "give --reward-range (reward_range=)."
        )
    return reasons


def _too_little(e: Evidence) -> str | None:
    if e.mismatched and not e.unseen:
        return (
            "v_hat is not the mean of q_hat under this policy, which biases the estimate. Give, "
            "for each row, the sum over all actions of the policy's probability times q_hat."
        )
    if e.unseen > calibration.MOST_MISSED:
        fix = " Log a policy that tries them, or check that both spell the actions alike."
        return f"{_unseen(e)}.{_DETERMINISTIC if e.forgone else fix}"
    if e.clipped > calibration.MOST_MISSED:
        return f"Clipping removed {_percent(e.clipped)} of the weight. Raise the cap."
    if e.weightless:
        return "No logged episode follows the policy to its end. Log a policy that is closer to it."
    if e.ess < calibration.LEAST_ESS * (1 - 1e-9):
        return (
            f"The effective sample size is {e.ess:.3g} of {counted(int(e.units), e.unit)}, and "
            f"{calibration.LEAST_ESS} is the least that can be trusted. {_remedy(e)}"
        )
    if e.miss > calibration.MOST_MISSED:
        return (
            f"The weights account for only {_percent(1 - e.miss)} of the policy's probability: "
            "the log lacks episodes that it would often produce, or the propensities are wrong."
        )
    return None


def _remedy(e: Evidence) -> str:
    """A number only where the effective sample grows in step with the log.

    Over several steps, and where weights miss much of the mass or rest on a few episodes, a larger
    log brings heavier weights.
    """
    enough = float(f"{e.units * calibration.LEAST_ESS / e.ess:.2g}")
    needed = f"That takes about {enough:,.0f} {e.unit}s or more"
    if e.ess > 0.99 * e.units and e.miss <= calibration.MOST_MISSED:
        return f"{needed}."
    if e.one_step and e.miss <= calibration.MOST_MISSED and e.ess >= calibration.ESS_FOR_ADVICE:
        return f"{needed}, or a policy closer to the logger."
    return f"Evaluate a policy closer to the logger, or log more {e.unit}s, perhaps far more."


def _doubts(e: Evidence) -> list[str]:
    reasons = []
    if e.estimated:
        reasons.append(
            "The propensities are estimated, which assumes that the logger acted on nothing "
            "but what they were estimated from. The log cannot confirm that."
        )
    if e.unseen > 0:
        reasons.append(
            f"{_unseen(e)}; the interval allows for them.{_DETERMINISTIC * (e.forgone > 0)}"
        )
    if e.clipped > 0:
        reasons.append(
            f"Clipping removed {_percent(e.clipped)} of the weight; the interval allows for it."
        )
    if abs(e.z) > calibration.Z_LIMIT and not reasons:
        reasons.append(
            f"The mean weight is {e.mean_weight:.4g}, further from 1 than chance explains: check "
            "the propensities, and that the logger tries every action of the policy."
        )
    if e.widening > calibration.MOST_WIDENING and not reasons:
        reasons.append(
            f"One more {e.unit} with an extreme return could move the estimate by much of its "
            "error, so the interval is widened. More data would narrow it."
        )
    return reasons


def _unseen(e: Evidence) -> str:
    return (
        f"{_percent(e.unseen)} of the policy's probability is on actions that the log does not "
        "show where the policy takes them"
    )


def _percent(share: float) -> str:
    return f"{100 * share:.3g}%" if share >= 1e-4 else "Under 0.01%"
