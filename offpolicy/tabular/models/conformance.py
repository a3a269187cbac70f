"""Whether an environment behaves as its transition table says, judged by playing a copy of it."""

import inspect
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from copy import deepcopy
from itertools import cycle, islice
from math import inf, lgamma, log
from operator import index
from random import Random
from typing import Any, TypeAlias

import numpy as np

from offpolicy.errors import ModelError

RECORD_IT = "Record it with `simulate`, and give the log to `Model.from_logs`."

# State, action, next state (None at an ending), probability and reward.
Row: TypeAlias = tuple[int, int, int | None, float, float]
_Pair: TypeAlias = tuple[int, int]
_Outcome: TypeAlias = tuple[int | None, float]
_Table: TypeAlias = Mapping[_Pair, Mapping[_Outcome, float]]

_STEPS, _MOST_PAIRS, _RESETS = 4000, 20_000, 300
_FALSE_ALARM = 1e-9


def checked_start(environment: Any, rows: Iterable[Row]) -> dict[int, float]:
    """The chance of each first state. Raises if the steps or the starts contradict the table."""
    table: dict[_Pair, dict[_Outcome, float]] = defaultdict(lambda: defaultdict(float))
    for state, action, after, chance, reward in rows:
        if chance > 0:
            table[state, action][_outcome(after, reward)] += chance
    name, start = type(environment).__name__, _declared_start(environment)
    uniform = dict.fromkeys(states := {state for state, _ in table}, 1 / max(len(states), 1))
    if not (hasattr(environment, "reset") and hasattr(environment, "step")):
        return start or uniform
    try:
        trial = _Trial(environment, dict(table))
        trial.play()
    except NotImplementedError:
        return start or uniform
    except Exception as error:
        raise ModelError(
            f"{name} could not be played, to check it against its table `P`: {error!r}. Its "
            "observations must be the table's state numbers. Or give the table to `Model`."
        ) from error
    start = start or (dict.fromkeys(trial.starts, 1.0) if len(trial.starts) == 1 else uniform)
    if _is_contradicted([_log_evidence(trial.starts, start)]):
        raise ModelError(
            f"The episodes of {name} do not start as its `initial_state_distrib` says, or it has "
            "none. Set that attribute of `env.unwrapped` to the probability of each state."
        )
    evidence = {pair: _log_evidence(seen, table[pair]) for pair, seen in trial.outcomes.items()}
    if _is_contradicted(evidence.values()):
        state, action = pair = max(evidence, key=evidence.__getitem__)
        raise ModelError(
            f"{name} does not behave as its table `P` says. At state={state}, action={action} the "
            f"table gives {_shares(table[pair])}, but playing gave {_shares(trial.outcomes[pair])}"
            f". {RECORD_IT}"
        )
    return start


class _Trial:
    """The first states and the outcomes of random play on a copy of an environment."""

    def __init__(self, environment: Any, table: _Table) -> None:
        self.starts: Counter[int] = Counter()
        self.outcomes: dict[_Pair, Counter[_Outcome]] = defaultdict(Counter)
        self._copy, self._table, self._random = _silent_copy(environment), table, Random(0)
        self._actions: dict[int, list[int]] = defaultdict(list)
        for state, action in table:
            self._actions[state].append(action)

    def play(self) -> None:
        """Whole episodes, and then single steps from states that those would seldom reach."""
        if "seed" in inspect.signature(self._copy.reset).parameters:
            self._copy.reset(seed=0)
        for _ in range(_RESETS):
            self._reset()
        state = None
        for _ in range(_STEPS):
            state = state if state in self._actions else self._reset()
            if state in self._actions:
                state = self._step(state, self._random.choice(self._actions[state]))
        # Gymnasium's own environments keep their whole state in `s`.
        if any(".envs.toy_text." in kind.__module__ for kind in type(self._copy).__mro__):
            pairs = list(self._reachable_pairs())
            self._random.shuffle(pairs)
            for state, action in islice(cycle(pairs), min(max(len(pairs), _STEPS), _MOST_PAIRS)):
                self._reset()
                self._copy.s = state
                self._step(state, action)

    def _reset(self) -> int:
        answer = self._copy.reset()
        state = index(answer[0] if isinstance(answer, tuple) else answer)
        self.starts[state] += 1
        return state

    def _step(self, state: int, action: int) -> int | None:
        """The next state, or None if the episode is over."""
        observation, reward, ended, *rest = self._copy.step(action)
        after = None if ended else index(observation)
        self.outcomes[state, action][_outcome(after, reward)] += 1
        return None if len(rest) == 2 and rest[0] else after

    def _reachable_pairs(self) -> Iterator[_Pair]:
        waiting: list[int] = list(self.starts)
        found = {None, *waiting}
        for state in waiting:
            for action in self._actions.get(state, ()):
                yield state, action
                for after, _ in self._table[state, action]:
                    if after is not None and after not in found:
                        found.add(after)
                        waiting.append(after)


def _silent_copy(environment: Any) -> Any:
    """A copy that draws nothing. It shares the table, and what cannot be copied, like a window."""
    copy = object.__new__(type(environment))
    shared = {id(environment): copy, id(environment.P): environment.P}
    for name, value in vars(environment).items():
        vars(copy)[name] = value
        with suppress(Exception):
            vars(copy)[name] = deepcopy(value, shared)
    vars(copy)["render_mode"] = None
    return copy


def _declared_start(environment: Any) -> dict[int, float]:
    chances = getattr(environment, "initial_state_distrib", ())
    return {state: float(chance) for state, chance in enumerate(chances) if chance}


def _outcome(after: int | None, reward: Any) -> _Outcome:
    return after, float(np.float32(reward))


def _log_evidence(seen: Mapping[Any, int], chances: Mapping[Any, float]) -> float:
    """The log Bayes factor of unknown chances, under Jeffreys' prior, against the stated ones."""
    if not seen.keys() <= chances.keys():
        return inf
    total, half = sum(chances.values()), len(chances) / 2
    free = lgamma(half) - lgamma(half + sum(seen.values()))
    free += sum(lgamma(n + 0.5) - lgamma(0.5) for n in seen.values())
    return free - sum(n * log(chances[outcome] / total) for outcome, n in seen.items())


def _is_contradicted(log_evidence: Iterable[float]) -> bool:
    """Whether Π (1 + B) / 2, over Bayes factors B, passes 1 / α.

    Its mean is 1 if the table is right, so by Ville's inequality that has probability at most α.
    """
    pooled = np.logaddexp(0, list(log_evidence)) - log(2)
    return bool(pooled.sum() > -log(_FALSE_ALARM))


def _shares(weights: Mapping[_Outcome, float]) -> str:
    total = sum(weights.values())
    return " or ".join(
        f"{'the end' if after is None else f'state {after}'} with reward {reward:g} "
        f"({weight / total:.0%})"
        for (after, reward), weight in islice(weights.items(), 5)
    )
