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

FALSE_ALARMS = 1e-3
"""The share of sound logs on which one test may fire."""
PROPENSITY_SLACK = 0.025
"""Propensities that are off by less than this share widen an interval, and do not withhold it."""
MOST_CUT = 0.05
"""The discounted share of the episodes that may be cut off before the longest ends."""
LEAST_EXPLAINED = 0.1
"""The share of a one-step reward's variance that the state must explain to earn a model."""
LEAST_ERROR = (1e-4, 0.1)
"""The share of the variance that honest predictions leave: of any returns, and of 0s and 1s."""
TAIL_GROWTH = ((0, 0.375), (0, 1.5))
"""From one episode's share of the variance to how much the range of returns grows."""
MOST_PULL = 2.0
"""The largest w − 1 by which an episode's return counts in that share."""
FAR_END = ((5, 8), (0, 1))
"""From an end's distance from the mean, in standard deviations, to its part of that growth."""
SHORTFALL_REACH = 3.0
"""How many of the lift's standard errors one of the mean weight's may cost a decision."""
Z_EXCESS = 2.0
"""The standard errors past which no decision may rest on a mean weight above 1 either."""
LARGEST_USER = 0.03
"""The share of the episodes past which a value of a guessed user column may be no user."""
MOST_NOISE = 2.0
"""The multiple of the error without predictions past which the user's are set aside."""
