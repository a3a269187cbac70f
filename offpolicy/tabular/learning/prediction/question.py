"""What is asked of a log, and the returns and ratios of a batch that follow from it."""

from dataclasses import dataclass

import numpy as np

from offpolicy.arrays import Floats
from offpolicy.errors import LogError, counted
from offpolicy.logs import Batch, Logs
from offpolicy.policy.probabilities import Probabilities
from offpolicy.policy.weighting import Weighting
from offpolicy.tabular.experience.reading import Tally
from offpolicy.tabular.experience.steps import following

TARGET = "target"
# A cut so far ahead that it is discounted below this leaves a return complete.
_NEGLIGIBLE = 1e-6
_MOST_CUT_OFF = 0.05


@dataclass(frozen=True)
class Question:
    """Whose values are wanted: of `actions` or of states, and of a target or of the logger."""

    gamma: float
    actions: bool
    weighting: Weighting
    every_visit: bool
    ordinary: bool

    @property
    def off_policy(self) -> bool:
        return bool(self.weighting.targets)

    def returns(self, batch: Batch) -> Floats:
        """Gₜ, and NaN where the episode was cut off before the return was complete."""
        returns = batch.running_sum(batch.numbers("reward"), self.gamma, reverse=True)
        if not batch.truncated.any():
            return returns
        ahead = np.repeat(batch.lengths, batch.lengths) - batch.steps
        is_open = (self.gamma ** np.arange(batch.longest + 1) > _NEGLIGIBLE).take(ahead)
        return np.where(is_open & np.repeat(batch.truncated, batch.lengths), np.nan, returns)

    def log_ratios(self, batch: Batch) -> Floats:
        """log ρₜ."""
        return Probabilities(batch, self.weighting).log_ratio(TARGET)

    def log_propensities(self, batch: Batch) -> Floats:
        """log μₜ."""
        found = Probabilities(batch, self.weighting)
        return batch.numbers("log_propensity") if found.has_logarithms else np.log(found.propensity)

    def log_weights(self, batch: Batch) -> Floats:
        """The log-weight of each return: from step t, or from t + 1 if the action is given."""
        to_go = batch.running_sum(self.log_ratios(batch), reverse=True)
        return following(to_go, batch.ends, 0.0) if self.actions else to_go


def is_complete(tally: Tally, drop_truncated: bool) -> bool:
    """Long episodes are the ones that get cut, so the others speak for all only if few are."""
    return tally.cut_off < tally.steps and (
        drop_truncated or tally.cut_off <= _MOST_CUT_OFF * tally.steps
    )


def require_complete(logs: Logs, tally: Tally, drop_truncated: bool) -> None:
    if is_complete(tally, drop_truncated):
        return
    otherwise = (
        ", or pass --drop-truncated (drop_truncated=True) for the mean of the complete returns, "
        "which favours short episodes"
    )
    raise LogError(
        f"{logs.label}: {tally.truncated:,} of {counted(tally.episodes, 'episode')} were "
        f"truncated, which leaves {tally.cut_off / tally.steps:.0%} of the returns incomplete, and "
        "Monte Carlo needs whole returns. Use the method 'batch-td' or 'td', which bootstrap past "
        f"the cut{otherwise if tally.cut_off < tally.steps else ''}."
    )


def dropping(tally: Tally) -> list[str]:
    """A note of the returns that Monte Carlo left out, if any."""
    note = (
        f"Left out {counted(tally.cut_off, 'incomplete return')} of "
        f"{counted(tally.truncated, 'truncated episode')}, which favours short episodes."
    )
    return [note] if tally.cut_off else []
