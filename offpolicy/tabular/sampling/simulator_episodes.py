"""Episodes of a policy on a simulator, in batches of whole episodes."""

from bisect import bisect_right
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import polars as pl

from offpolicy.errors import ModelError, OptionError, PolicyError, listed
from offpolicy.keys import MISSING, KeyIndex
from offpolicy.policy import PROBABILITY, Policy, PolicySource
from offpolicy.tabular.models.columns import ACTION, log_columns, next_name
from offpolicy.tabular.models.pair_policy import UNIFORM
from offpolicy.tabular.options import require_distinct
from offpolicy.tabular.sampling.simulators import Simulator
from offpolicy.tabular.sampling.states import label_column, state_names, state_parts

PolicyFunction: TypeAlias = Callable[[Any], Mapping[Any, float]]

_BATCH_ROWS = 1 << 16
_BATCH_CELLS = 1 << 21


class _Choices(NamedTuple):
    actions: Sequence[Any]
    probability: Sequence[float]
    cumulative: Sequence[float]


def sample_simulator(
    simulator: Simulator,
    policy: PolicySource | PolicyFunction,
    names: Sequence[str] | None,
    episodes: int,
    max_steps: int,
    exploring_starts: bool,
    rng: np.random.Generator,
) -> Iterator[pl.DataFrame]:
    """Batches of the log. With exploring starts the first action is uniform."""
    state = simulator.reset()
    names = state_names(state, names)
    require_distinct(log_columns(names, ACTION), OptionError)
    uniform = _chooser(UNIFORM, simulator, names)
    choose = _chooser(policy, simulator, names)
    rows: list[tuple[Any, ...]] = []
    batch_rows = min(_BATCH_ROWS, _BATCH_CELLS // len(names))
    for episode in range(episodes):
        state = simulator.reset() if episode else state
        for step in range(max_steps):
            choices = uniform(state) if exploring_starts and step == 0 else choose(state)
            pick = bisect_right(choices.cumulative, rng.random() * choices.cumulative[-1])
            action, propensity = choices.actions[pick], choices.probability[pick]
            before = state_parts(state, names)
            state, reward, ended, cut = simulator.step(state, action)
            cut = cut or (not ended and step == max_steps - 1)
            after = state_parts(state, names)
            rows.append((episode, step, *before, action, reward, propensity, ended, cut, *after))
            if ended or cut:
                break
        if len(rows) >= batch_rows or episode == episodes - 1:
            yield _frame(rows, names)
            rows = []


def _frame(rows: list[tuple[Any, ...]], names: Sequence[str]) -> pl.DataFrame:
    columns = zip(log_columns(names, ACTION), zip(*rows, strict=True), strict=True)
    frame = pl.DataFrame([label_column(name, values) for name, values in columns])
    unknown = (name for name in names if frame[next_name(name)].dtype == pl.Null)
    return frame.cast({next_name(name): frame[name].dtype for name in unknown})


def _chooser(
    policy: PolicySource | PolicyFunction, simulator: Simulator, names: Sequence[str]
) -> Callable[[Any], _Choices]:
    if isinstance(policy, str) and policy == UNIFORM:
        return lambda state: _equal(state, simulator.actions(state))
    if callable(policy):
        return lambda state: _checked(state, policy(state), simulator.actions(state))
    table = Policy(policy, names)
    index = KeyIndex.of(table.table.select(table.state))
    codes = index.codes(table.table.select(table.state), table.table.height)
    rules: list[dict[Any, float]] = [{} for _ in range(len(index))]
    for code, action, chance in zip(
        codes, table.table[ACTION], table.table[PROBABILITY], strict=True
    ):
        rules[code][action] = chance
    used = [names.index(name) for name in table.state]
    exact = {key: code for code, key in enumerate(index.keys.rows())} if used else {(): 0}
    seen: dict[tuple[Any, ...], _Choices] = {}

    def choose(state: Any) -> _Choices:
        parts = state_parts(state, names)
        if choices := seen.get(parts):
            return choices
        key = tuple(parts[position] for position in used)
        if key not in exact:
            exact[key] = int(index.codes(pl.DataFrame([key], list(table.state), orient="row"))[0])
        if exact[key] == MISSING:
            raise PolicyError(f"{table.label} lacks the state {state!r}. Give it rows for it.")
        choices = _checked(state, rules[exact[key]], simulator.actions(state))
        if len(seen) < min(_BATCH_ROWS, _BATCH_CELLS // len(names)):
            seen[parts] = choices
        return choices

    return choose


def _equal(state: Any, actions: Sequence[Any]) -> _Choices:
    if not len(actions):
        raise ModelError(f"The state {state!r} has no actions, yet did not end the episode.")
    return _Choices(actions, [1 / len(actions)] * len(actions), range(1, len(actions) + 1))


def _checked(state: Any, rule: Mapping[Any, float], allowed: Sequence[Any]) -> _Choices:
    chances = list(rule.values()) if isinstance(rule, Mapping) else []
    if not (abs(sum(chances) - 1) <= 1e-6 and min(chances) >= 0):
        raise PolicyError(
            f"In state {state!r} the policy gives {rule!r}. It must give a mapping from actions "
            "to probabilities that sum to 1."
        )
    for action, chance in rule.items():
        if chance and action not in allowed:
            raise PolicyError(
                f"The policy takes an action that the simulator lacks, at state={state!r}, "
                f"action={action!r}. There it has {listed(allowed)}."
            )
    return _Choices(list(rule), [float(chance) for chance in chances], list(accumulate(chances)))
