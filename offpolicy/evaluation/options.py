"""What an evaluation is asked, checked before any row is read."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from inspect import signature
from numbers import Integral, Real
from typing import Any, Literal, Self, TypeAlias, get_args

from offpolicy.errors import OptionError, require_choice, require_unit_interval
from offpolicy.estimators import ESTIMATORS, Estimator
from offpolicy.evaluation.metrics import Metric, Metrics, named_metrics, stated_range
from offpolicy.expr.time_spans import SpanSource, time_span
from offpolicy.features.regressor import Regressor
from offpolicy.inference.sequential import PLANNED_BY_DEFAULT
from offpolicy.logs import ColumnSource, Logs
from offpolicy.logs.scan import Sources, as_list
from offpolicy.policy.kinds import LOGGED

Predictions: TypeAlias = ColumnSource | Mapping[str, ColumnSource] | None
Slate: TypeAlias = Literal["independent", "cascade", "additive"]
Assume: TypeAlias = Literal["markov"]
Objective: TypeAlias = Literal["return", "average"]
Bandwidth: TypeAlias = Literal["auto"] | float


@dataclass(frozen=True)
class TimesTheLog:
    """A planned size that is a multiple of the log's episodes, which only reading it tells."""

    factor: int


@dataclass(frozen=True)
class Options:
    """The options of `evaluate`; `predictions` holds Q̂ and V̂ by policy.

    `cluster` is None to look for a user's id, and `planned` is the size of a sequential look.
    """

    gamma: float = 1.0
    estimators: Sequence[Estimator] = ()
    confidence: float = 0.95
    by: Sequence[ColumnSource] = ()
    cluster: Sequence[ColumnSource] | None = None
    predictions: Mapping[str, tuple[ColumnSource, ColumnSource]] = field(default_factory=dict)
    clip: float | None = None
    reward_range: tuple[float, float] = (-math.inf, math.inf)
    horizon: int | None = None
    planned: int | TimesTheLog | None = None
    baseline: str = LOGGED
    metrics: Mapping[str, Metric] = field(default_factory=dict)
    regressor: Regressor | None = None
    slate: Slate | None = None
    bandwidth: Bandwidth | None = None
    assume: Assume | None = None
    objective: Objective = "return"
    gamma_per: SpanSource | None = None

    @classmethod
    def of(
        cls,
        policies: Sequence[str] = (),
        *,
        gamma: float = 1.0,
        estimators: str | Estimator | Iterable[str | Estimator] | None = None,
        confidence: float = 0.95,
        by: Sources | None = None,
        cluster: Sources | Literal[False] | None = None,
        q_hat: Predictions = None,
        v_hat: Predictions = None,
        clip: float | None = None,
        reward_range: Iterable[float | None] | None = None,
        horizon: int | None = None,
        sequential: bool | int | TimesTheLog = False,
        baseline: str | None = None,
        metrics: Metrics = None,
        reward_model: Any = None,
        slate: Slate | None = None,
        bandwidth: Bandwidth | None = None,
        assume: Assume | None = None,
        objective: Objective = "return",
        gamma_per: SpanSource | None = None,
    ) -> Self:
        """From the keywords of `evaluate`, which are a job's keys too."""
        if isinstance(cluster, bool) and cluster:
            raise OptionError(
                "cluster takes the columns that tie episodes together, such as 'user_id', or False."
            )
        planned = PLANNED_BY_DEFAULT if sequential is True else sequential
        return cls(
            gamma=gamma,
            estimators=named_estimators(estimators),
            confidence=confidence,
            by=as_list(by),
            cluster=None if cluster is None else as_list(None if cluster is False else cluster),
            predictions=predictions_by_policy(policies, q_hat, v_hat),
            clip=clip,
            reward_range=stated_range(reward_range),
            horizon=horizon,
            planned=None if sequential is False else planned,
            baseline=LOGGED if baseline is None else str(baseline),
            metrics=named_metrics(metrics),
            regressor=None if reward_model is None else Regressor(reward_model),
            slate=slate,
            bandwidth=bandwidth,
            assume=assume,
            objective=objective,
            gamma_per=gamma_per,
        )

    @property
    def by_slot(self) -> bool:
        """Whether a slot's weight is its own ratio alone."""
        return self.slate in ("independent", "additive")

    @property
    def is_average(self) -> bool:
        return self.objective == "average"

    @property
    def wants_markov(self) -> bool:
        """Whether Markov models are fitted. Nothing else has a value for the average reward."""
        return self.assume is not None or self.is_average

    @property
    def step_discount(self) -> float:
        """γ for each step. A discount by time is in the rewards."""
        return self.gamma if self.gamma_per is None else 1.0

    def planned_for(self, episodes: int) -> int | None:
        """The planned size, on a log of so many episodes."""
        planned = self.planned
        return planned.factor * episodes if isinstance(planned, TimesTheLog) else planned

    def __post_init__(self) -> None:
        require_unit_interval("gamma", self.gamma)
        if self.slate is not None:
            require_choice("slate", self.slate, get_args(Slate))
        require_choice("objective", self.objective, get_args(Objective))
        if self.assume is not None:
            require_choice("assumption", self.assume, get_args(Assume))
        if self.gamma_per is not None:
            time_span(self.gamma_per)
        width = self.bandwidth
        if width not in (None, "auto") and not (
            type(width) is not bool and isinstance(width, Real) and 0 < width < math.inf
        ):
            raise OptionError(f'bandwidth takes "auto" or a number above 0, not {width!r}.')
        if not (isinstance(level := self.confidence, Real) and 0.5 <= level < 1):
            raise OptionError(
                f"confidence must be at least 0.5 and below 1, such as 0.95, not {level!r}."
            )
        if (cap := self.clip) is not None and not (isinstance(cap, Real) and cap >= 1):
            raise OptionError(f"clip caps weights whose mean is 1: give 1 or more, not {cap!r}.")
        for name, number in (("horizon", self.horizon), ("sequential", self.planned_for(1))):
            if number is not None and (
                isinstance(number, bool) or not isinstance(number, Integral) or number < 1
            ):
                raise OptionError(f"{name} must be a whole number of 1 or more, not {number!r}.")


KEYWORDS = frozenset(signature(Options.of).parameters) - {"policies"}
"""The keywords of `evaluate` that make its `Options`."""


def discount_of(
    logs: Logs, gamma: float | None, objective: str, gamma_per: SpanSource | None
) -> float:
    """The γ of a question. A simulated log's own is for each step, and for the return alone."""
    is_by_step = objective == "return" and gamma_per is None
    return logs.discount(1.0 if gamma is None and not is_by_step else gamma)


def named_estimators(given: str | Estimator | Iterable[str | Estimator] | None) -> list[Estimator]:
    """The estimators that are asked for, each once."""
    several = [given] if isinstance(given, str | Estimator) else list(given or ())
    for name in (each for each in several if not isinstance(each, Estimator)):
        require_choice("estimator", name, ESTIMATORS)
    return list(dict.fromkeys(ESTIMATORS[e] if isinstance(e, str) else e for e in several))


def predictions_by_policy(
    names: Sequence[str], q_hat: Predictions, v_hat: Predictions
) -> dict[str, tuple[ColumnSource, ColumnSource]]:
    """Q̂ and V̂ for each policy that has them. One Q̂ may serve all; V̂ depends on the policy."""
    if q_hat is None and v_hat is None:
        return {}
    if q_hat is None or v_hat is None or not names:
        raise OptionError(
            "Predictions need a policy, and both --q-hat and --v-hat (q_hat=, v_hat=)."
        )
    if not isinstance(v_hat, Mapping):
        if len(names) > 1:
            raise OptionError(
                "v_hat is the mean of q_hat under one policy, so it cannot serve several. Give "
                "one for each, as in --v-hat NAME=COLUMN (v_hat={NAME: COLUMN})."
            )
        v_hat = {names[0]: v_hat}
    if not isinstance(q_hat, Mapping):
        q_hat = dict.fromkeys(v_hat, q_hat)
    for name in (*q_hat, *v_hat):
        require_choice("policy", name, names)
        if name not in q_hat or name not in v_hat:
            raise OptionError(f"Policy {name!r} needs both --q-hat and --v-hat, or neither.")
    return {name: (q_hat[name], v_hat[name]) for name in names if name in v_hat}
