"""A batch as the estimators see it: its episodes, and each policy's weights."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from offpolicy.arrays import Hashes
from offpolicy.errors import OptionError
from offpolicy.estimators.episodes import Episodes
from offpolicy.estimators.sums import segment_codes
from offpolicy.evaluation.plan import Plan
from offpolicy.hashing import stable_hash
from offpolicy.keys import KeyIndex
from offpolicy.logs import Batch

MOST_SEGMENTS = 20_000
MOST_CELLS = 2_000_000
"""The limit on segments × steps × policies, each of which keeps sums in several buckets."""


@dataclass(frozen=True)
class View:
    """A batch's episodes, and the `by` values of the segments that they fall into."""

    episodes: Episodes
    segments: pl.DataFrame

    @classmethod
    def of(cls, batch: Batch, plan: Plan) -> Self:
        by = batch.firsts(batch.keys("by")) if batch.has("by") else pl.DataFrame()
        segments = KeyIndex.of(by).keys
        require_size(segments.height, batch.longest, plan)
        unit = None
        if batch.has("cluster"):
            unit = stable_hash(batch.firsts(batch.keys("cluster")))
        elif not plan.bandit or plan.modelled:
            unit = episode_hashes(batch)
        weighted = batch.has("sample_weight")
        episodes = Episodes(
            lengths=batch.lengths,
            steps=batch.steps,
            reward=batch.numbers("reward"),
            gamma=plan.options.gamma,
            segment=segment_codes(by, segments, len(batch.starts)),
            segments=max(1, segments.height),
            unit=unit,
            clustered=batch.has("cluster"),
            sample_weight=batch.numbers("sample_weight")[batch.starts] if weighted else None,
            bandit=plan.bandit,
        )
        return cls(episodes, segments)


def episode_hashes(batch: Batch) -> Hashes:
    """A bandit's rows go by their time if they have one, so that their order does not matter."""
    is_timed_bandit = batch.has("time") and not batch.has("episode")
    return stable_hash(batch.keys("time")) if is_timed_bandit else batch.hashes


def require_size(segments: int, steps: int, plan: Plan) -> None:
    """Refuse an evaluation whose sums would not fit in memory."""
    policies = len(plan.weighting.targets)
    if segments > MOST_SEGMENTS:
        raise OptionError(
            f"--by gives more than {MOST_SEGMENTS:,} segments. Choose columns with fewer values, "
            "or bin them. For users with many episodes, use --cluster."
        )
    if max(1, segments) * (steps + policies) * max(1, policies) > MOST_CELLS:
        raise OptionError(
            f"At least {max(1, segments):,} segments × {steps:,} steps × {max(1, policies)} "
            "policies is "
            f"past the limit of {MOST_CELLS:,}. Evaluate fewer segments or policies at a time, "
            "and check that the episode column tells episodes apart."
        )
