"""Episodes that were still running when the log ended.

If they are cut at different steps, the sum of their rewards is a return over no horizon at all,
and a policy that loses customers sooner can look better. A stated horizon mends that: episodes
that were followed to it, or to their own end, are weighed by the inverse of their chance to be so
(Robins & Rotnitzky, 1992), which is estimated as by Kaplan & Meier (1958).
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Ints, divide
from offpolicy.audits.base import Audit, Objection, Setting
from offpolicy.errors import counted
from offpolicy.inference import calibration
from offpolicy.inference.long_episodes import last_steps
from offpolicy.logs.hints import times
from offpolicy.sums.common import cuts, discounted_cuts, episode_counts
from offpolicy.sums.rows import Rows
from offpolicy.sums.statistic import (
    Case,
    Statistic,
    Sums,
    derived,
    pooled_statistic,
    segment_codes,
    statistic,
)
from offpolicy.sums.totals import Total

CONTINUED_BY_A_MODEL = ("cut_episodes", "horizon_not_reached")
"""The rules whose objections a model that goes on past the cuts is free of."""
RULES = (*CONTINUED_BY_A_MODEL, "running_episodes")

_SAMPLED_STEPS = 1 << 20
_CUT_ANYWHERE = (
    "{:.0%} of the episodes{} were cut off at different steps, so their rewards add up to a "
    "return over no fixed horizon, which can favour a policy that ends episodes sooner. Ask for "
    "the return of the first H steps with --horizon H (horizon=)."
)
_STILL_RUNNING = (
    "By their times, about {:.0%} of the episodes were still running when the log ended, which can "
    "favour a policy that ends episodes sooner. Mark the episodes that really ended with "
    "--terminated and give --horizon H (horizon=), or keep only those that started long enough "
    "ago to have ended."
)


@statistic
def follow_up(rows: Rows) -> tuple[Total, Total]:
    """The sample weights of all episodes, and of those that were cut off, by their last step."""
    episodes = rows.episodes
    cut = episodes.counts * rows.source.batch.truncated
    return episodes.by_length(episodes.counts), episodes.by_length(cut)


@dataclass(frozen=True)
class FollowUp:
    """By segment and step, the chance that an episode which runs so long is followed to there."""

    segments: pl.DataFrame
    chance: Floats

    @classmethod
    def of(cls, sums: Sums) -> Self | None:
        """None if no episode was cut off."""
        everyone, cut = (each.values for each in sums[follow_up()])
        going_on = everyone[:, ::-1].cumsum(axis=1)[:, ::-1] - everyone
        stays = np.where(cut > 0, divide(going_on, going_on + cut), 1.0)
        chance = np.cumprod(np.column_stack([np.ones(len(sums)), stays[:, :-1]]), axis=1)
        return cls(sums.segments, chance) if cut.any() else None

    def weights(
        self, segments: pl.DataFrame, segment: Ints, lengths: Ints, is_cut: Flags
    ) -> Floats:
        """1 / chance for each episode of a batch, and 0 for those that are cut.

        Where no episode outlasts the cuts, nothing can stand in for them, and they stay.
        """
        place = segment_codes(segments, self.segments, max(1, segments.height))[segment]
        is_last = np.append(self.chance[:, 1:] == 0, np.ones((len(self.chance), 1), bool), axis=1)
        return (~is_cut | is_last[place, lengths - 1]) / self.chance[place, lengths - 1]


@dataclass(frozen=True)
class LastSeen:
    """Of a sample of episodes: the first time, the last time, the length and the sample weight."""

    blocks: tuple[Floats, ...]

    def merge(self, other: Self) -> Self:
        return replace(self, blocks=self.blocks + other.blocks)


@pooled_statistic
def last_seen(rows: Rows, clock: str, halvings: int) -> LastSeen:
    batch = rows.source.batch.whole or rows.source.batch
    values = times(batch, clock)
    sample = np.column_stack(
        [batch.first(values), batch.last(values), batch.lengths, rows.episodes.counts]
    )
    chosen = (batch.hashes >> np.uint64(10)) % np.uint64(1 << halvings) == 0
    return LastSeen((sample[chosen & ~np.isnan(sample).any(axis=1)],))


def _statistics(setting: Setting, case: Case) -> list[Statistic[Any]]:
    return [*_time_statistics(setting, case), *[follow_up()] * _weighs_cuts(setting, case)]


def _weighs_cuts(setting: Setting, case: Case) -> bool:
    """A log may keep every episode that has ended, and only a sample of those that go on."""
    return setting.has_sample_weights and setting.horizon is None and not case.one_step


def _time_statistics(setting: Setting, case: Case) -> list[Statistic[Any]]:
    if case.one_step or setting.has_end_flags or not setting.hints.time:
        return []
    return [last_seen(setting.hints.time.name, (case.steps // _SAMPLED_STEPS).bit_length())]


def _objections(sums: Sums, setting: Setting, case: Case) -> Iterator[Objection]:
    yield from _unfinished(sums, setting, case.logged)


@derived
def _unfinished(sums: Sums, setting: Setting, case: Case) -> list[Objection]:
    cut, horizon, found = sums[cuts()].values, setting.horizon, []
    by_weight = ", by their sample weights," * setting.has_sample_weights
    # Cuts at the greatest length are a horizon, unless a further one was asked for.
    is_early = np.arange(sums.horizon) < last_steps(sums)[:, None]
    if horizon is None:
        episodes, weighed = episode_counts(sums), cut
        if _weighs_cuts(setting, case):
            everyone, weighed = (each.values for each in sums[follow_up()])
            episodes = everyone.sum(axis=1)
        early = (discounted_cuts(sums, case) * divide(weighed, cut) * is_early).sum(axis=1)
        where = early > calibration.MOST_CUT * episodes
        words = _CUT_ANYWHERE.format(weighed.sum() / episodes.sum(), by_weight)
        found.append(Objection("cut_episodes", None, words, "suit", where))
    elif (where := (cut * ~is_early).sum(axis=1) > 0).any():
        longest = counted(int(last_steps(sums)[where].min()) + 1, "step")
        words = (
            f"No episode was followed for more than {longest}. Give a --horizon of at most that."
        )
        found.append(Objection("horizon_not_reached", None, words, "suit", where))
    for wanted in _time_statistics(setting, case):
        first, last, lengths, counts = np.concatenate(sums[wanted].blocks).T
        running = counts * _are_running(first, last, lengths, horizon or sums.horizon)
        if running @ case.gamma**lengths > calibration.MOST_CUT * counts.sum():
            words = _STILL_RUNNING.format(running.sum() / counts.sum())
            found.append(Objection("running_episodes", None, words, "suit"))
    return [objection for objection in found if np.any(objection.where)]


def _are_running(first: Floats, last: Floats, lengths: Floats, horizon: int) -> Flags:
    """Which sampled episodes were silent for less than the usual pause.

    Times tell nothing if they stand still within episodes, as the dates of sessions do, or if all
    episodes start together. The end of the log is a quantile, so that a stray date is not it.
    """
    if not (is_long := lengths > 1).any():
        return is_long
    usual = np.median((last - first)[is_long] / (lengths[is_long] - 1)) * (1 - 1e-9)
    stray = calibration.STRAY_TIMES
    are_staggered = np.ptp(np.quantile(first, [stray, 1 - stray])) >= usual
    is_recent = np.quantile(last, 1 - stray, method="lower") - last < usual
    running: Flags = is_recent & (lengths < horizon) & (are_staggered and usual > 0)
    return running


CUTS = Audit(_statistics, _objections)
