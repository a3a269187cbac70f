"""The reasons for which a policy is judged without its model of the returns."""

from collections.abc import Callable

import numpy as np

from offpolicy.arrays import Flags, Floats
from offpolicy.estimators.wdr import wdr_forms
from offpolicy.evaluation.plan import Plan
from offpolicy.inference import calibration
from offpolicy.inference.estimate import z_limit
from offpolicy.sums.statistic import Case, Sums


def model_fault(
    sums: Sums,
    case: Case,
    plan: Plan,
    ess: Floats,
    span: Floats,
    is_allowed: Callable[[Floats], Flags],
) -> str | None:
    """Why `wdr` should not be the headline, from how it compares with the weights alone.

    Only segments whose `ess` allows an answer have a say. `span` is the width of the range of
    returns, and `is_allowed` tells the values that the rewards allow.
    """
    learner = plan.learners[case.policy]
    if learner.contradicted(sums, case).any():
        # It stays the headline, whose verdict withholds the answer and says why.
        return None
    forms, matters = wdr_forms(sums, case), ess >= calibration.LEAST_ESS
    if (matters & np.isfinite(forms.robust.value) & ~is_allowed(forms.robust.value)).any():
        return "its model's estimate lies outside what the rewards allow"
    if plan.has_fitted_logger or not matters.any():
        return None
    is_noisy = forms.robust.std_error > calibration.MOST_NOISE * forms.sampled.std_error
    if learner.is_cross_fitted and not (case.one_step or plan.options.slate):
        has_diverged = learner.may_diverge and is_noisy[matters].all()
        return "its fitted Q adds more noise than it removes" if has_diverged else None
    if not learner.is_cross_fitted and is_noisy[matters].all():
        return "its predictions add more noise than they remove. Check their units"
    gap = forms.robust.minus(forms.sampled)
    chance = z_limit(len(sums)) * gap.std_error + 1e-9 * span
    # So small a gap is harmless, and that of a model which predicts little is skewed.
    chance += 0.25 * forms.robust.std_error
    if not ((matters & (np.abs(gap.value) > chance)).any() or learner.is_suspect(sums, case)):
        return None
    if learner.is_cross_fitted:
        return f"it does not look as if {learner.known_before} known before the action"
    return (
        "its predictions fail their tests. Check that q_hat and v_hat are not swapped, and were "
        "fitted on other rows"
    )
