"""Every tuned constant of the intervals and verdicts, each with what needs it.

`benchmarks.study.ablation` shows what a cell loses without one. Where no cell is named, only a
case in `tests/evaluation/test_calibration.py` needs it. The rest follows from formulas.
After a change here, run `benchmarks.study` on a seed that you have not tuned to.
"""

LEAST_ESS = 30
"""No interval is given on a smaller effective sample.

A documented threshold of the verdict.
"""
MOST_MISSED = 0.25
"""No interval is given if the log shows no outcome for a larger share of the policy's mass.

A documented threshold of the verdict.
"""
MOST_WIDENING = 1.5
"""An interval that is wider than this many textbook ones earns `caution`.

A documented threshold of the verdict.
"""

Z_LIMIT = 3.0
"""The standard errors past which a mean weight is not 1.

"Unlogged item" and "Rounded" lose coverage without it.
"""
Z_LIMIT_WITH_SUPPORT = 5.5
"""The same where unseen actions are looked for directly, and this is only a backstop.

At 3, "Weak overlap over 20 steps" is only slightly wider; a test shows the threshold.
"""
HEAVY_LEVERAGE = 0.01
"""Past this, weights are so heavy that any shortfall of their mean counts as missed.

"Target lingers" covers less without it, but enough; a test shows the threshold.
"""
ROUNDED_PROPENSITIES = 1e-3
"""A mean weight this near to 1 differs from it by rounding alone."""
STEP_SHARE = 0.5
"""The worst step's weights bear on only a part of the return.

At 1, "Target lingers" is wider. At 0.35, rare clicks over several steps lose coverage.
"""

AT_A_HORIZON = 30
"""If this many episodes have the greatest length, there are no longer ones.

"Commute" is nearly twice as wide without it.
"""
GROWTH = ((1, 4), (0, 4))
"""From the growth of weights with length to the pull of the pseudo-episode.

"Persistence pays" loses coverage without it.
"""
LONG_TAIL = ((2, 3.5), (0, 1))
"""From the farthest return, in standard deviations, to how far returns count as unbounded.

"Blackjack" is twice as wide without it.
"""

Z_MISMATCH = 5
"""The standard errors past which V̂ is not the policy's mean of Q̂."""
ROUNDED_PREDICTIONS = 1e-3
"""The share of the range of returns by which rounding can move that mean."""

FALSE_ALARMS = 1e-3
"""The share of sound logs on which one test may fire.

Without the tests, "P(treated)" and "Ramp-up" decide wrongly.
"""
PROPENSITY_SLACK = 0.025
"""Propensities that are off by less than this share widen an interval, and do not withhold it."""
MOST_CUT = 0.05
"""The discounted share of the episodes that may be cut off before the longest ends.

A documented threshold of the verdict. "Still active" decides wrongly without it.
"""
LEAST_EXPLAINED = 0.1
"""The share of a one-step reward's variance that the state must explain to earn a model.

Without a model, "Power, customer tiers, column" is twice as wide.
"""
LEAST_ERROR = (1e-4, 0.1)
"""The share of the variance that honest predictions leave: of any returns, and of 0s and 1s."""
TAIL_GROWTH = ((0, 0.375), (0, 1.5))
"""From one episode's share of the variance to how much the range of returns grows.

The "Heavy tail" cells cover less without it.
"""
MOST_PULL = 2.0
"""The largest w − 1 by which an episode's return counts in that share."""
FAR_END = ((5, 8), (0, 1))
"""From an end's distance from the mean, in standard deviations, to its part of that growth.

"Normal rewards" is a third wider without it.
"""
SHORTFALL_REACH = 3.0
"""How many of the lift's standard errors one of the mean weight's may cost a decision.

At 0, "Unlogged item" decides wrongly. With no limit, "Power, customer tiers" misses gains.
"""
Z_EXCESS = 2.0
"""The standard errors past which no decision may rest on a mean weight above 1 either.

"Rounded, down" decides wrongly more often without it.
"""
LARGEST_USER = 0.03
"""The share of the episodes past which a value of a guessed user column may be no user."""
MOST_NOISE = 2.0
"""The multiple of the error without predictions past which the user's are set aside."""
TWO_ACTION_SLACK = (0.00025, 0.0025)
"""What rounding adds to the score of two actions: if their propensities vary, and if not."""
STRAY_TIMES = 0.005
"""The share of the episodes whose times may be stray."""
STRAY_ACTIONS = 0.01
"""The share of the rows in which a missing action is no third action."""
ONE_ARM = 0.5
"""How far from 1, in standard deviations of a weight, a user with one arm has their mean."""
ESS_FOR_ADVICE = 10
"""On a smaller effective sample, advice on how much more to log gives no number."""
SLATE_SLACK = 0.005
"""The share of the value up to which the bias of a wrong click model withholds no answer."""
Z_INTERACTION = 2.65
"""The standard errors past which slots' effects do not add up; chance passes it in 1% of logs.

Its error is several times the estimate's. At the other tests' limit, "cascade users, as additive"
of `benchmarks.questions` gets `ok` in a third of the logs.
"""
MOST_UNSEEN_IF_FITTED = 0.05
"""The share of a policy's probability that a fitted logger may all but never take.

A documented threshold of the verdict.
"""
LEAST_IN_TAIL = 10
"""The effective episodes that a quantile needs beyond it, and a ratio in its denominator.

A documented threshold of the verdict.
"""

# Those of the Markov models, which `benchmarks.long` measures and `tests/markov` pins.
THIN_BELOW = 3
"""A Markov model takes a state and action with fewer rows to be unknown."""
MOST_THIN = 0.05
"""It gives no interval if the policy meets those more often.

A documented threshold of the verdict.
"""
MARKOV_ALARMS = 0.04
"""The share of the logs with a Markov state that the tests of that assumption may withhold."""
MODEL_LEADS_BELOW = 0.5
"""Where the weights answer too, a model leads if its interval is this share of theirs or less."""
MAPS_APART = 2.0
"""The standard errors past which two models on features disagree."""
