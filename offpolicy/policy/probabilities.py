"""The probabilities of a batch's logged actions, and its importance ratios."""

from functools import cached_property

import numpy as np
import polars as pl

from offpolicy import expr
from offpolicy.arrays import Floats
from offpolicy.logs import Batch
from offpolicy.logs.rules.findings import BrokenRulesError, Violation, violations
from offpolicy.policy.available import unavailable_actions
from offpolicy.policy.kinds import Target
from offpolicy.policy.lookup import in_a_sentence, policy_rule
from offpolicy.policy.pooled import Pooled
from offpolicy.policy.weighting import Weighting

_PROPENSITY_ROUNDING = 0.005


class Probabilities:
    """The probabilities of a batch's logged actions. Raises if a policy does not fit the batch."""

    def __init__(self, batch: Batch, weighting: Weighting) -> None:
        self.batch, self.weighting = batch, weighting
        everyone = weighting.everyone
        if everyone and batch.has("available") and (broken := unavailable_actions(batch)):
            raise BrokenRulesError(broken)
        # Tables that share an index report its faults alike, and those must count once.
        broken = list(dict.fromkeys(v for target in everyone for v in target.violations(batch)))
        if not broken and weighting.logger:
            broken = self._against(weighting.logger)
        if broken:
            raise BrokenRulesError(broken)

    def of(self, name: str) -> Floats:
        """The probability that a target gives to each logged action."""
        target = self.weighting.targets[name]
        probabilities = target.probability(self.batch)
        if target.follows_logger:
            return np.where(np.isnan(probabilities), self.propensity, probabilities)
        return probabilities

    @cached_property
    def propensity(self) -> Floats:
        logger = self.weighting.logger
        return logger.probability(self.batch) if logger else self._logged_propensity()

    @property
    def has_logarithms(self) -> bool:
        """Whether the propensities are given as logarithms, which floats may be unable to undo."""
        return self.batch.has("log_propensity") and not self.weighting.logger

    def ratio(self, name: str) -> Floats:
        """ρₜ of a target."""
        if self.has_logarithms:
            with np.errstate(over="ignore"):
                return np.exp(self.log_ratio(name))
        rows = pl.DataFrame({"target": self.of(name), "propensity": self.propensity})
        return rows.select(expr.ratio("target")).to_series().to_numpy()

    def log_ratio(self, name: str) -> Floats:
        """log ρₜ of a target."""
        if self.has_logarithms:
            target = pl.lit(pl.Series("target", self.of(name)))
            logarithm = expr.log_ratio(target, log_propensity="log_propensity")
            return self.batch.frame.select(logarithm).to_series().to_numpy()
        with np.errstate(divide="ignore"):
            logarithms: Floats = np.log(self.ratio(name))
        return logarithms

    def _logged_propensity(self) -> Floats:
        if self.batch.has("propensity"):
            return self.batch.numbers("propensity")
        with np.errstate(over="ignore"):
            return np.exp(self.batch.numbers("log_propensity"))

    def _against(self, logger: Target) -> list[Violation]:
        batch, name = self.batch, in_a_sentence(logger.label)
        fix = "Give the policy that really wrote this log."
        own = logger.own_probability(batch) if isinstance(logger, Pooled) else self.propensity
        never = policy_rule("impossible_action", f"has probability 0 in {name}", fix)
        found = violations(batch, never, ("state", "action"), ~(own > 0))
        if batch.has("propensity") or batch.has("log_propensity"):
            other = policy_rule("other_propensity", f"differs from {name}", fix)
            differs = np.abs(self._logged_propensity() - own) > _PROPENSITY_ROUNDING
            found += violations(batch, other, ("propensity", "log_propensity"), differs)
        return found
