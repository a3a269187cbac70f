"""What an episode's past holds beyond its state. If the state is Markov, none of it matters.

The *drift* zₜ = 0.85 zₜ₋₁ + min(ρₜ₋₁, 5) − 1 tells how much the recent actions were like the
target's. Under the target it is far higher than under the logger. So if it predicts the outcome,
even slightly, the model is off, and a regression on it tells by about how much. The same goes for
the number of the step, if the model goes on for longer than the log does.
"""

from offpolicy.compiled import compiled

DECAY, VALUE_DECAY, MOST_RATIO = 0.85, 0.9, 5.0

TERMS = {
    "the recent actions": 6,
    "the state before": 1,
    "the earlier states": 1,
    "the number of the step": 1,
    "what the logger knew": 1,
}
"""What the tests pair with each of `PARTS`, and its share of the false alarms.

A new policy changes the recent actions most of all, so those get the most power.
"""
PARTS = ("the reward", "the next state")


@compiled
def departure(ratio: float) -> float:
    return min(ratio, MOST_RATIO) - 1.0
