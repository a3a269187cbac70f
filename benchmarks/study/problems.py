"""Problems whose true values are known exactly, and logs drawn from them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
from scipy.special import ndtri
from scipy.stats import norm

import offpolicy as op

_EPISODES_PER_DRAW = 200_000


@dataclass(frozen=True)
class Problem:
    """A model with a logger and a target, and what the log shows of it.

    Attributes:
        hidden: The log's state is the model's divided by this, so above 1 it is not Markov.
        user_size: The mean number of episodes of a user, who keeps the hidden part of the state.
        thinned: The share of the episodes without reward that the log keeps.
        knows_logger: Whether `evaluate` gets the logger's table.
    """

    model: op.Model
    logger: pl.DataFrame
    target: pl.DataFrame
    horizon: int | None = None
    gamma: float = 1.0
    hidden: int = 1
    user_size: int = 0
    thinned: float = 1.0
    knows_logger: bool = False
    roles: dict[str, Any] = field(default_factory=dict)

    @cached_property
    def truths(self) -> tuple[float, float]:
        """The values of the target and of the logger."""
        new, old = (
            op.solve(self.model, policy=policy, gamma=self.gamma, horizon=self.horizon).start_value
            for policy in (self.target, self.logger)
        )
        return new, old

    def logs(self, episodes: int, count: int, rng: np.random.Generator) -> Iterator[op.Logs]:
        return (op.scan_logs(frame, **self.scan) for frame in self.frames(episodes, count, rng))

    @property
    def scan(self) -> dict[str, Any]:
        behavior = self.shown(self.logger) if self.knows_logger else None
        return {"bandit": self.horizon == 1, "behavior": behavior, **self.roles}

    def frames(self, episodes: int, count: int, rng: np.random.Generator) -> Iterator[pl.DataFrame]:
        """Independent logs, which also hold the target's probabilities as a column."""
        per_draw = max(1, _EPISODES_PER_DRAW // episodes)
        for first in range(0, count, per_draw):
            rows = self._simulate(episodes * min(per_draw, count - first), rng)
            yield from rows.with_columns(log=pl.col("episode") // episodes).partition_by("log")

    @property
    def policy(self) -> pl.DataFrame:
        return self.shown(self.target)

    @cached_property
    def true_q(self) -> pl.DataFrame:
        """The target's Q and V as the columns `q` and `v`, by step if there is a horizon."""

        def solved(horizon: int | None) -> pl.DataFrame:
            found = op.solve(self.model, policy=self.target, gamma=self.gamma, horizon=horizon)
            v = found.values.rename({"value": "v"})
            return found.action_values.rename({"value": "q"}).join(v, on=v.columns[:-1])

        if self.horizon is None:
            return solved(None)
        return pl.concat(solved(self.horizon - t).with_columns(step=t) for t in range(self.horizon))

    def shown(self, policy: pl.DataFrame) -> pl.DataFrame:
        """A policy over the states that the log shows."""
        if self.hidden == 1:
            return policy
        firsts = policy.filter(pl.col("state") % self.hidden == 0)
        return firsts.with_columns(pl.col("state") // self.hidden)

    def _simulate(self, episodes: int, rng: np.random.Generator) -> pl.DataFrame:
        rows = op.simulate(
            self.model,
            policy=self.logger,
            episodes=episodes * (2 if self.user_size else 1),
            seed=int(rng.integers(2**31)),
            max_steps=self.horizon,
        )
        if self.user_size:
            rows = self._by_users(rows, episodes, rng)
        target = self.target.rename({"probability": "target"})
        rows = rows.join(target, on=target.columns[:-1], how="left", maintain_order="left")
        keys = [name for name in self.true_q.columns if name not in ("q", "v")]
        rows = rows.join(self.true_q, on=keys, how="left", maintain_order="left")
        rows = rows.with_columns(pl.col("target", "q", "v").fill_null(0))
        if self.thinned < 1:
            chance = pl.when(pl.col("reward") == 0).then(self.thinned).otherwise(1.0)
            rows = rows.with_columns(sample_weight=1 / chance).filter(
                chance > rng.random(len(rows))
            )
        return rows.with_columns(pl.col("state") // self.hidden) if self.hidden > 1 else rows

    def _by_users(
        self, rows: pl.DataFrame, episodes: int, rng: np.random.Generator
    ) -> pl.DataFrame:
        """Gives each user a hidden type, and episodes that began with that type."""
        user = np.repeat(np.arange(episodes), rng.geometric(1 / self.user_size, episodes))[
            :episodes
        ]
        wanted = pl.DataFrame(
            {"user": user, "type": rng.integers(self.hidden, size=episodes)[user]}
        )
        nth = pl.int_range(pl.len()).over("type").alias("nth")
        pool = rows.filter(step=0).select("episode", type=pl.col("state") % self.hidden)
        dealt = (
            wanted.with_row_index()
            .with_columns(nth)
            .join(pool.with_columns(nth), on=["type", "nth"])
        )
        return rows.join(dealt, on="episode").with_columns(episode="index").sort("episode", "step")


@dataclass(frozen=True)
class Continuous:
    """A bandit whose logger draws a from N(0, 1) and whose target from N(mean, 0.8²).

    The reward is −(a − 1)² plus noise, so a policy is worth −(its mean − 1)² − its variance.
    """

    mean: float
    horizon, gamma, hidden, user_size, policy = 1, 1.0, 1, 0, pl.col("target")

    @property
    def truths(self) -> tuple[float, float]:
        return -((self.mean - 1) ** 2) - 0.8**2, -2.0

    @property
    def scan(self) -> dict[str, Any]:
        return {"bandit": True, "density": True}

    def frames(self, episodes: int, count: int, rng: np.random.Generator) -> Iterator[pl.DataFrame]:
        for _ in range(count):
            action, noise = rng.normal(size=(2, episodes))
            densities = {"propensity": norm.pdf(action), "target": norm.pdf(action, self.mean, 0.8)}
            yield pl.DataFrame({"reward": noise - (action - 1) ** 2, **densities})


def table(probabilities: np.ndarray, hidden: int = 1) -> pl.DataFrame:
    """The policy table of a states × actions array, which is blind to a hidden part."""
    probabilities = np.repeat(probabilities, hidden, axis=0)
    state, action = np.indices(probabilities.shape).reshape(2, -1)
    return pl.DataFrame({"state": state, "action": action, "probability": probabilities.ravel()})


def mixture(rng: np.random.Generator, logger: np.ndarray, share: float) -> np.ndarray:
    """The logger, moved by `share` toward a random deterministic policy."""
    states, actions = logger.shape
    return (1 - share) * logger + share * np.eye(actions)[rng.integers(actions, size=states)]


def with_hidden_action(
    logger: np.ndarray, target: np.ndarray, mass: float
) -> tuple[np.ndarray, ...]:
    """The target gives `mass` to the last action, and the logger a thousandth of that."""

    def giving(policy: np.ndarray, last: float) -> np.ndarray:
        rest = policy[:, :-1] / policy[:, :-1].sum(axis=1, keepdims=True)
        return np.column_stack([rest * (1 - last), np.full(len(rest), last)])

    return giving(logger, mass / 1000), giving(target, mass)


def bandit(
    rng: np.random.Generator,
    rewards: str,
    *,
    share: float = 0.5,
    spread: float = 5.0,
    hidden_mass: float = 0.0,
    **options: Any,
) -> Problem:
    """Five contexts and five actions; `spread` is how even the logger is."""
    hidden = options.get("hidden", 1)
    quality = np.repeat(rng.uniform(0.2, 0.8, (5, 5)), hidden, axis=0)
    if hidden > 1:
        quality = (quality + np.tile(rng.uniform(0, 1, (hidden, 5)), (5, 1))) / 2
    logger = 0.99 * rng.dirichlet(np.full(5, spread), 5) + 0.002
    target = mixture(rng, logger, share)
    if hidden_mass:
        logger, target = with_hidden_action(logger, target, hidden_mass)
        quality[:, :-1], quality[:, -1] = quality[:, :-1] / 4, 0.95
    grid = ndtri(
        (np.arange(2000 if rewards == "revenue" else 20) + 0.5)
        / (2000 if rewards == "revenue" else 20)
    )
    outcomes: Callable[[float], list[tuple[float, float]]] = {
        "normal": lambda q: [(1 / len(grid), 2 * q + z) for z in grid],
        "clicks": lambda q: [(q, 1.0), (1 - q, 0.0)],
        "rare": lambda q: [(q / 100, 1.0), (1 - q / 100, 0.0)],
        "revenue": lambda q: (
            [(1 - q / 5, 0.0)] + [(q / 5 / len(grid), np.exp(1.5 * z)) for z in grid]
        ),
    }[rewards]
    rows = [
        (s, a, -1, *outcome) for (s, a), q in np.ndenumerate(quality) for outcome in outcomes(q)
    ]
    return Problem(_model(rows), table(logger, hidden), table(target, hidden), horizon=1, **options)


def process(
    rng: np.random.Generator,
    *,
    share: float,
    ending: float = 0.0,
    lingers: bool = False,
    last_only: bool = False,
    hidden_mass: float = 0.0,
    **options: Any,
) -> Problem:
    """Eight shown states and three actions, with three successors each and noisy rewards.

    A step ends the episode with a chance around `ending`, less often after the target's actions
    if it `lingers`. With `last_only`, only that last step has a reward.
    """
    hidden = options.get("hidden", 1)
    states = 8 * hidden
    logger = rng.dirichlet(np.full(3, 10.0), 8)
    target = mixture(rng, logger, share)
    mean = rng.uniform(0, 1, (states, 3))
    if options.get("user_size"):
        mean += np.tile(rng.uniform(0, 1, hidden), 8)[:, None]
    if hidden_mass:
        logger, target = with_hidden_action(logger, target, hidden_mass)
        mean[:, -1] = 1.5
    ends = ending * rng.uniform(0.5, 1.5, mean.shape)
    if lingers:
        ends *= np.where(np.repeat(target > logger, hidden, axis=0), 0.25, 1.5)
    rows = []
    for (s, a), end in np.ndenumerate(ends):
        successors = rng.choice(states, 3, replace=False)
        if options.get("user_size"):
            successors += s % hidden - successors % hidden
        moves = [*zip(successors, rng.dirichlet(np.ones(3)) * (1 - end), strict=True), (-1, end)]
        for following, chance in moves:
            if last_only:
                won = mean[s, a] * (following < 0)
                rows += [
                    (s, a, following, chance * won, 1.0),
                    (s, a, following, chance * (1 - won), 0.0),
                ]
            else:
                rows += [(s, a, following, chance / 2, mean[s, a] + noise) for noise in (-0.3, 0.3)]
    return Problem(_model(rows), table(logger, hidden), table(target, hidden), **options)


def persistence(rng: np.random.Generator, *, reward: str) -> Problem:
    """Go on or stop, where the target goes on more often and the last step pays for the length.

    The log does not show how far an episode has come. With `rare`, one in a hundred pays.
    """
    depth, chance = 60, 0.01 if reward == "rare" else 1.0
    rows = [(s, 0, s + 1 if s < depth - 1 else -1, 1.0, 0.0) for s in range(depth)]
    rows += [(s, 1, -1, chance, 1.0 if reward == "rare" else float(s)) for s in range(depth)]
    rows += [(s, 1, -1, 1 - chance, 0.0) for s in range(depth)]
    goes_on = rng.uniform(0.65, 0.72)
    logger, target = (table(np.array([[p, 1 - p]]), depth) for p in (0.5, goes_on))
    return Problem(_model(rows, start=0), logger, target, hidden=depth)


def built_in(name: str, logger: str, target: str | None, share: float, **options: Any) -> Problem:
    """A built-in model, whose target is the logger moved toward a named or the best policy."""
    model = op.Model(name)
    old, new = (op.solve(model, policy=policy).policy for policy in (logger, target))
    return Problem(model, old, blend(old, new, share), **options)


def icu_sepsis(public_data: Path, share: float, *, supported: bool = True) -> Problem:
    """The clinicians, and a move toward the best policy: among their usual actions, or any."""
    arrays = np.load(public_data / "icu-sepsis" / "dynamics.npz")
    moves, clinicians = arrays["tx_mat"][:713], arrays["expert_policy"][:713]
    cells = np.nonzero(moves)
    names = ("state", "action", "next_state", "probability", "reward")
    rows = pl.DataFrame(
        dict(zip(names, (*cells, moves[cells], arrays["r_mat"][cells]), strict=True))
    )
    start = pl.DataFrame({"state": range(713), "probability": arrays["d_0"][:713]})
    logger = table(clinicians).filter(pl.col("probability") > 0)
    usual = logger.filter(pl.col("probability") >= pl.col("probability").max().over("state") / 2)
    best = op.solve(rows.join(usual, on=["state", "action"], how="semi") if supported else rows)
    return Problem(op.Model(rows, start=start), logger, blend(logger, best.policy, share))


def blend(old: pl.DataFrame, new: pl.DataFrame, share: float) -> pl.DataFrame:
    parts = [p.with_columns(pl.col("probability") * w) for p, w in ((old, 1 - share), (new, share))]
    return pl.concat(parts).group_by(old.columns[:-1], maintain_order=True).sum()


def _model(rows: list[tuple[Any, ...]], start: int | None = None) -> op.Model:
    schema = dict.fromkeys(("state", "action", "next_state"), pl.Int64)
    frame = pl.DataFrame(
        rows, schema | {"probability": pl.Float64, "reward": pl.Float64}, orient="row"
    )
    return op.Model(frame.filter(pl.col("probability") > 0), start=start)
