"""The cells that imitate production logs: traps and their ways in, power, and sound logs."""

from benchmarks.study.episode_traps import EPISODE_TRAPS
from benchmarks.study.power import POWER
from benchmarks.study.probability_traps import PROBABILITY_TRAPS
from benchmarks.study.reward_traps import REWARD_TRAPS
from benchmarks.study.sound import SOUND

SCENARIOS = [*PROBABILITY_TRAPS, *EPISODE_TRAPS, *REWARD_TRAPS, *POWER, *SOUND]
