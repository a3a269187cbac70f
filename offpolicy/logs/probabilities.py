"""The probabilities of a batch's logged actions, and its importance ratios."""

from functools import cached_property

import numpy as np
import polars as pl

from offpolicy import expr
from offpolicy.arrays import Floats
from offpolicy.errors import PolicyError
from offpolicy.keys import MISSING
from offpolicy.logs.batch import Batch
from offpolicy.logs.columns import Column
from offpolicy.logs.findings import BrokenRulesError, Rule, Violation, violations
from offpolicy.logs.pairs import Codes, PairIndex, loosely
from offpolicy.logs.weighting import Table, Weighting

_PROPENSITY_ROUNDING = 0.005


class Probabilities:
    """The probabilities of a batch's logged actions. Raises if a table does not fit the batch."""

    def __init__(self, batch: Batch, weighting: Weighting) -> None:
        self._batch, self._weighting = batch, weighting
        tables = [*weighting.tables.values(), *filter(None, [weighting.logger])]
        keys = pl.DataFrame([*batch.keys("state"), *batch.keys("action")])
        self.codes: dict[PairIndex, Codes] = {
            index: index.codes(keys) for index in dict.fromkeys(table.index for table in tables)
        }
        broken = [violation for table in tables for violation in self._missing_states(table)]
        broken += [violation for index in self.codes for violation in self._misspelt(index)]
        if broken := broken or self._against_logger():
            raise BrokenRulesError(broken)

    def of(self, source: Table | Column) -> Floats:
        """The probability that a target gives to each logged action."""
        if isinstance(source, Column):
            return self._batch.numbers(source.name)
        probabilities = source.probabilities.take(self.codes[source.index].pairs)
        if self._follows_logger(source):
            return np.where(np.isnan(probabilities), self.propensity, probabilities)
        return probabilities

    @cached_property
    def propensity(self) -> Floats:
        if self._weighting.logger:
            return self.of(self._weighting.logger)
        return self._logged_propensity()

    def log_ratio(self, name: str) -> Floats:
        """log ρₜ of a target."""
        target = pl.Series("target", self.of(self._weighting.targets[name]))
        if self._batch.has("log_propensity") and not self._weighting.logger:
            rows = self._batch.frame.select(
                expr.log_ratio(pl.lit(target), log_propensity="log_propensity")
            )
            return rows.to_series().to_numpy()
        rows = pl.DataFrame([target, pl.Series("propensity", self.propensity)])
        # NumPy's logarithm is several times as quick as Polars'.
        with np.errstate(divide="ignore"):
            logarithms: Floats = np.log(rows.select(expr.ratio("target")).to_series().to_numpy())
        return logarithms

    def _logged_propensity(self) -> Floats:
        if self._batch.has("propensity"):
            return self._batch.numbers("propensity")
        with np.errstate(over="ignore"):
            return np.exp(self._batch.numbers("log_propensity"))

    def _follows_logger(self, table: Table) -> bool:
        """A learned policy acts as the logger does in states that its training did not show."""
        return bool(table.trained_on) and table is not self._weighting.logger

    def _missing_states(self, table: Table) -> list[Violation]:
        states = self.codes[table.index].states
        if self._follows_logger(table) or (states.min() != MISSING and table.is_complete):
            return []
        lacking = states == MISSING
        lacking[~lacking] = np.isnan(table.probabilities[self.codes[table.index].pairs[~lacking]])
        rule = Rule(
            "state_not_in_policy",
            f"holds a state that {_named(table.label)} lacks",
            "Add every logged state to the policy, spelled as in the log.",
            PolicyError,
            rank=3,
        )
        return violations(self._batch, rule, ("state",), lacking)

    def _misspelt(self, index: PairIndex) -> list[Violation]:
        """An action that a table omits has probability 0, unless it is there in other letters."""
        logged, known = self._batch.frame["action"], index.actions.keys.to_series()
        if not logged.dtype == known.dtype == pl.String:
            return []
        unknown = logged.filter(self.codes[index].actions == MISSING).unique()
        misspelt = unknown.filter(loosely(unknown).is_in(loosely(known).implode()))
        if misspelt.is_empty():
            return []
        rule = Rule(
            "misspelt_action",
            f"differs only in letter case or spaces from an action of {_named(index.label)}",
            "Spell them alike, or if it is another action, list it with probability 0.",
            PolicyError,
            rank=3,
        )
        return violations(self._batch, rule, "action", logged.is_in(misspelt.implode()).to_numpy())

    def _against_logger(self) -> list[Violation]:
        logger = self._weighting.logger
        if logger is None:
            return []
        fix = "Give the table of the policy that really wrote this log."
        never = Rule(
            "impossible_action",
            f"has probability 0 in {_named(logger.label)}",
            fix,
            PolicyError,
            rank=3,
        )
        found = violations(self._batch, never, ("state", "action"), self.propensity == 0)
        if self._batch.has("propensity") or self._batch.has("log_propensity"):
            other = Rule(
                "other_propensity", f"differs from {_named(logger.label)}", fix, PolicyError, rank=3
            )
            differs = np.abs(self._logged_propensity() - self.propensity) > _PROPENSITY_ROUNDING
            found += violations(self._batch, other, ("propensity", "log_propensity"), differs)
        return found


def _named(label: str) -> str:
    return f"the {label[4:]}" if label.startswith("The ") else label
