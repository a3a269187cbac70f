"""What `assume="markov"` adds to a plan: a model for each policy, and what those read."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Self, TypeAlias

import polars as pl

from offpolicy.arrays import Ints
from offpolicy.cache.entries import digest
from offpolicy.errors import OptionError
from offpolicy.evaluation.options import Options
from offpolicy.features.sample import feature_columns
from offpolicy.keys import KeyIndex
from offpolicy.learners.fates import pauses, step_inputs
from offpolicy.learners.on_episodes import Coding
from offpolicy.learners.tabular import MOST_PAIRS, MOST_STATES
from offpolicy.logs import Batch, Column, Logs
from offpolicy.policy.counting import logged_keys
from offpolicy.policy.kinds import LOGGED
from offpolicy.policy.weighting import Weighting
from offpolicy.sums.statistic import Case, Statistic

if TYPE_CHECKING:
    from offpolicy.markov.on_features import FeatureMarkov
    from offpolicy.markov.tabular import TabularMarkov

Inputs: TypeAlias = dict[str, Callable[[Batch], Any]]
Models: TypeAlias = "Mapping[str, TabularMarkov | FeatureMarkov]"


@dataclass(frozen=True, eq=False)
class Assumption:
    """Attributes:
    models: By policy. The logger's is fitted only if the log stops short of the question.
    clock: The column of times, if it may tell which rows came too near the log's end.
    """

    models: Models
    columns: Sequence[Column]
    inputs: Inputs
    clock: Column | None

    @classmethod
    def of(
        cls,
        logs: Logs,
        options: Options,
        weighting: Weighting,
        coding: Coding,
        clock: Column | None,
        executor: Executor | None,
    ) -> Self:
        inputs = step_inputs(logs.has("sample_weight"), options.is_average)
        models: Models
        if logs.has("features"):
            from offpolicy.markov.on_features import FeatureMarkov

            models = dict.fromkeys([LOGGED, *weighting.targets], FeatureMarkov(coding))
            columns = feature_columns(logs) + (logs.columns("action") if coding.actions else [])
        else:
            (models, codes), columns = _on_states(logs, weighting, executor), logs.columns("state")
            inputs |= codes
        return cls(models, [*columns, *filter(None, [clock])], inputs, clock)

    def first_statistics(self, case: Case) -> list[Statistic[Any]]:
        if case.one_step or not case.metric.is_mean:
            return []
        if case.policy == LOGGED:
            return [pauses(self.clock.name)] if self.clock else []
        return self.models[case.policy].statistics(case)


@dataclass(frozen=True, eq=False)
class _StateCodes:
    index: KeyIndex

    def __call__(self, batch: Batch) -> Ints:
        return self.index.codes(batch.keys("state"))


def _on_states(
    logs: Logs, weighting: Weighting, executor: Executor | None
) -> tuple[Models, Inputs]:
    """A table over the whole state is counted by pair, and any other policy by state."""
    from offpolicy.markov.steps import Cells
    from offpolicy.markov.tabular import TabularMarkov

    state = tuple(logs.labels("state"))
    models = {
        name: TabularMarkov(Cells(weighting.place_of(name), len(t.index), len(t.index.states)), t)
        for name, t in weighting.tables.items()
        if name != LOGGED and t.index.state == state and not t.index.pools_states
        if len(t.index.states) <= MOST_STATES and len(t.index) <= MOST_PAIRS
    }
    tables = [model.table for model in models.values() if model.table]
    index = tables[0].index.states if tables else KeyIndex(_logged_states(logs, executor))
    # A cache knows an input by its name, and the codes mean nothing without their states.
    name = f"states {digest(index.keys)}"
    by_state = TabularMarkov(Cells(name, len(index), len(index)), None)
    everyone = dict.fromkeys([LOGGED, *weighting.targets], by_state) | models
    return everyone, {name: _StateCodes(index)}


def _logged_states(logs: Logs, executor: Executor | None) -> pl.DataFrame:
    states = logged_keys(logs, "state", MOST_STATES, executor)
    if states is None:
        raise OptionError(
            f"A Markov model counts the moves between at most {MOST_STATES:,} states, and the log "
            "has more. Bin them, or name the state's columns with --feature (features=)."
        )
    return states
