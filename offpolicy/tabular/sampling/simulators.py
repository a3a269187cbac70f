"""Problems whose probabilities nobody wrote down, behind one interface."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np

from offpolicy.errors import ModelError, OptionError
from offpolicy.tabular.models.starts import is_table, start_table
from offpolicy.tabular.sampling.states import snapshot

Actions: TypeAlias = Sequence[Any] | Callable[[Any], Sequence[Any]]

# NumPy's global generator, and many written in C, take no larger seed.
_SEEDS = 2**31


class Outcome(NamedTuple):
    successor: Any
    reward: float
    terminated: bool
    truncated: bool


class Simulator(Protocol):
    def reset(self) -> Any:
        """Begin an episode, and return its first state."""

    def actions(self, state: Any) -> Sequence[Any]:
        """The actions that a state allows."""

    def step(self, state: Any, action: Any) -> Outcome:
        """Take an action in the current state."""


class Environment:
    """Anything with Gymnasium's `reset`, `step` and a discrete `action_space`."""

    def __init__(self, environment: Any, actions: Actions | None, rng: np.random.Generator) -> None:
        self._environment = environment
        self._seed = int(rng.integers(_SEEDS))
        self._takes_seed = any(
            parameter.name == "seed" or parameter.kind is parameter.VAR_KEYWORD
            for parameter in inspect.signature(environment.reset).parameters.values()
        )
        if actions is None:
            space: Any = getattr(environment, "action_space", None)
            if not hasattr(space, "n") or getattr(space, "shape", None):
                raise ModelError(
                    f"The environment's actions must be discrete, not {space}. Give `actions`, a "
                    "list of those to choose from."
                )
            actions = (np.arange(space.n) + getattr(space, "start", 0)).tolist()
        self.actions = _by_state(actions)

    def reset(self) -> Any:
        # Each episode has a seed of its own, since an environment may take None for a fixed seed,
        # or for fresh entropy.
        self._seed = (self._seed + 1) % _SEEDS
        answer = self._call("reset", **{"seed": self._seed} if self._takes_seed else {})
        is_pair = isinstance(answer, tuple | list) and len(answer) == 2
        if not (is_pair and isinstance(answer[1], Mapping | None)):
            raise ModelError(
                f"The environment's reset must return (observation, info), not {answer!r}."
            )
        return snapshot(answer[0])

    def step(self, state: Any, action: Any) -> Outcome:
        answer = self._call("step", action)
        if not isinstance(answer, tuple | list) or len(answer) != 5:
            raise ModelError(
                "The environment's step must return (observation, reward, terminated, truncated, "
                f"info), not {answer!r}."
            )
        return _outcome(state, action, *answer[:4])

    def _call(self, method: str, *arguments: Any, **options: Any) -> Any:
        try:
            return getattr(self._environment, method)(*arguments, **options)
        except Exception as error:
            raise ModelError(
                f"The environment's {method} raised {error!r}. Check that it follows Gymnasium's "
                "interface, with `gymnasium.utils.env_checker.check_env`."
            ) from error


class Function:
    """`sample(state, action)`, which returns (next state, reward) or those and `terminated`.

    A next state of None ends the episode. A function with a parameter `rng` gets the generator.
    """

    def __init__(
        self,
        sample: Callable[..., Any],
        actions: Actions | None,
        start: Any,
        names: Sequence[str] | None,
        rng: np.random.Generator,
    ) -> None:
        if actions is None or start is None:
            raise OptionError(
                "A sample function needs `actions` (a list, or a function of the state) and "
                "`start` (a state, a table of states, or a function that draws one)."
            )
        self._sample, self.actions = _with_rng(sample, rng), _by_state(actions)
        self._start = _starter(start, names or ["state"], rng)

    def reset(self) -> Any:
        return snapshot(self._start())

    def step(self, state: Any, action: Any) -> Outcome:
        answer = self._sample(state, action)
        if not isinstance(answer, tuple | list) or len(answer) not in (2, 3) or _has_info(answer):
            raise ModelError(
                f"sample({state!r}, {action!r}) returned {answer!r}. It must return (next_state, "
                "reward) or (next_state, reward, terminated)."
            )
        ended = answer[0] is None or (len(answer) == 3 and answer[2])
        return _outcome(state, action, answer[0], answer[1], ended, False)


def _has_info(answer: Sequence[Any]) -> bool:
    """A dictionary in the place of `terminated` would end the episode unless it is empty."""
    return len(answer) == 3 and isinstance(answer[2], dict)


def _outcome(state: Any, action: Any, successor: Any, reward: Any, ended: Any, cut: Any) -> Outcome:
    try:
        number = float(reward)
    except (TypeError, ValueError):
        number = np.nan
    if number - number != 0:
        raise ModelError(
            f"The reward of state={state!r}, action={action!r} is {reward!r}, and must be finite."
        )
    try:
        ended, cut = bool(ended), bool(cut)
    except ValueError:
        raise ModelError(
            f"terminated and truncated must each be one Boolean, not {ended!r} and {cut!r}."
        ) from None
    return Outcome(snapshot(successor), number, ended, cut and not ended)


def _by_state(actions: Actions) -> Callable[..., Sequence[Any]]:
    if callable(actions):
        return lambda state: _distinct(actions(state))
    fixed = _distinct(actions)
    return lambda state: fixed


def _distinct(actions: Sequence[Any]) -> list[Any]:
    """An action that is listed twice would be drawn more often than its propensity says."""
    if isinstance(actions, set | frozenset):
        # The order of a set of text differs between processes, and a seed must give one log.
        return sorted(actions, key=repr)
    if not isinstance(actions, str):
        with suppress(TypeError):
            return list(dict.fromkeys(actions))
    raise OptionError(f"actions must be a list of labels, such as [0, 1], not {actions!r}.")


def _with_rng(function: Callable[..., Any], rng: np.random.Generator) -> Callable[..., Any]:
    return (
        partial(function, rng=rng) if "rng" in inspect.signature(function).parameters else function
    )


def _starter(start: Any, names: Sequence[str], rng: np.random.Generator) -> Callable[[], Any]:
    if callable(start):
        return _with_rng(start, rng)
    if not is_table(start):
        return lambda: start
    rows, probability = start_table(start, names)
    states, cumulative = (
        rows.rows() if len(names) > 1 else rows[names[0]].to_list(),
        probability.cumsum(),
    )
    return lambda: states[cumulative.searchsorted(rng.random() * cumulative[-1], "right")]
