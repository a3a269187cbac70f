"""Every tuned constant of the intervals and verdicts, each with the study cell that needs it.

The rest of `inference` follows from formulas. After a change here, run `benchmarks.study` on a
seed that you have not tuned to.
"""

LEAST_ESS = 30
"""No interval is given on a smaller effective sample."""
MOST_MISSED = 0.25
"""No interval is given if the log shows no outcome for a larger share of the policy's mass."""
MOST_WIDENING = 1.5
"""An interval that is wider than this many textbook ones earns `caution`."""

Z_LIMIT = 3.0
"""The standard errors past which a mean weight is not 1."""
Z_LIMIT_WITH_SUPPORT = 5.5
"""The same where unseen actions are looked for directly, and this is only a backstop."""
HEAVY_LEVERAGE = 0.01
"""Past this, weights are so heavy that any shortfall of their mean counts as missed."""
ROUNDED_PROPENSITIES = 1e-3
"""A mean weight this near to 1 differs from it by rounding alone."""
STEP_SHARE = 0.75
"""The worst step's weights bear on only a part of the return."""

LONGEST_EPISODES = 10
"""How many of the longest episodes tell whether weights grow with length."""
AT_A_HORIZON = 30
"""If this many episodes have the greatest length, there are no longer ones."""
GROWTH = ((2, 8), (0, 3.5))
"""From the growth of weights with length to the pull of the pseudo-episode."""
HEAVY_GROWTH = ((1.5, 4), (2, 6))
"""The same for heavy weights."""
HEAVINESS = ((2e-3, 6e-3), (0, 1))
"""From the leverage to how far weights count as heavy."""
LONG_TAIL = ((2, 3.5), (0, 1))
"""From the farthest return, in standard deviations, to how far returns count as unbounded."""

Z_MISMATCH = 5
"""The standard errors past which V̂ is not the policy's mean of Q̂."""
ROUNDED_PREDICTIONS = 1e-3
"""The share of the range of returns by which rounding can move that mean."""
