"""Which return the model is asked for, as the options and the log's cuts decide."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from offpolicy.arrays import Flags, Floats
from offpolicy.inference import calibration
from offpolicy.inference.long_episodes import has_horizon, last_steps
from offpolicy.sums import common
from offpolicy.sums.statistic import Case, Sums


@dataclass(frozen=True)
class Question:
    """The horizon and the discount that the model answers for, in every segment alike.

    Attributes:
        step_discount: What discounts a move, beyond the time that it takes if that is `timed`.
        horizon: The steps that count; None for a whole lifetime, or for the `average` reward.
        last_step: The step at which a limit stopped the logged episodes, or else -1.
        continued: Whether the model goes on where the log stops, so that no logged return is one
            of those that are asked about.
        is_implied: Whether the horizon is only where the log's episodes stop.
    """

    step_discount: float
    timed: bool
    average: bool
    horizon: int | None
    last_step: int
    continued: bool
    is_implied: bool = False

    @classmethod
    def of(
        cls, sums: Sums, gamma: float, timed: bool, average: bool, stated: int | None, cut: bool
    ) -> Self:
        """`cut` says that too many episodes were cut off for their returns to stand as they are."""
        lengths, cuts = (sums[each()].values.sum(axis=0) for each in (common.lengths, common.cuts))
        longest = sums.horizon
        is_limit = lengths[-1] >= min(calibration.AT_A_HORIZON, lengths.sum()) or longest == stated
        is_limit |= cuts[-1] > 0 and not cuts[:-1].any()
        horizon = stated
        if is_limit and not average and not (cuts[-1] and (stated or cut)):
            horizon = longest
        # Only cuts at the horizon itself leave the logged returns whole.
        is_short = bool(cuts[:-1].any() or (cuts[-1] and horizon != longest))
        is_implied = stated is None and horizon is not None
        last_step = longest - 1 if is_limit else -1
        return cls(gamma, timed, average, horizon, last_step, average or is_short, is_implied)

    def stops_sooner(self, sums: Sums) -> Flags:
        """The segments whose own episodes imply a shorter horizon than the whole log's do."""
        is_shorter: Flags = has_horizon(sums) & (last_steps(sums) < self.last_step)
        return is_shorter & self.is_implied

    def uncounted(self, sums: Sums, case: Case) -> Floats:
        """The discounted share of the episodes that the model continues and the weights do not.

        To a stated horizon, the weights let other episodes stand in for those.
        """
        cuts = common.discounted_cuts(sums, case)
        short = cuts[:, :-1] if self.is_implied else cuts * (self.horizon is None)
        share: Floats = short.sum(axis=1) / common.episode_counts(sums)
        return share

    def longest_life(self, sums: Sums) -> Floats:
        """By segment, the most expected steps that a log can speak for, once it is continued."""
        steps = common.step_counts(sums) / calibration.LEAST_ESS
        return steps if self.continued and not self.average else np.full(len(sums), np.inf)
