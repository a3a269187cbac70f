"""What RLlib's columns mean: episodes, endings, states, and which probabilities are real."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from offpolicy.arrays import Ints
from offpolicy.converters.converter import DENSITIES, Converter
from offpolicy.converters.rllib_files import SCORES, SOLE_POLICY, TIME_LIMIT, read_steps

_EPISODE_KEY = ("eps_id", "agent_index", "agent_id")
_STATE_NAMES = {"obs": "state", "new_obs": "next_state"}
# In single precision, no smaller probability is rounded to 1.
_NEARLY_CERTAIN = 1 - 1e-5


class Rllib(Converter):
    def __init__(self) -> None:
        super().__init__()
        # The episode number and next step of each agent's unfinished episode.
        self._open: dict[tuple[Any, ...], tuple[int, int]] = {}
        self._t_is_step = True
        # The lengths of the observations, with None for those that are not one-hot.
        self._one_hot_widths: set[int | None] = set()
        self._policies: set[str] = set()
        # For each policy that logged a placeholder probability, a file that shows it.
        self._placeholders: dict[str, str] = {}

    def read(self, path: str) -> Iterator[pl.DataFrame]:
        has_real_probability: dict[str, bool] = defaultdict(bool)
        for steps in read_steps(path, self.notes):
            rows = self._standard(steps)
            if "propensity" in rows:
                for policy, is_real, is_false in _judged_probabilities(steps, rows["propensity"]):
                    has_real_probability[policy] |= is_real
                    if is_false:
                        self._placeholders.setdefault(policy, path)
            yield rows
        for policy, is_real in has_real_probability.items():
            self._policies.add(policy)
            if not is_real:
                self._placeholders.setdefault(policy, path)

    def finish(self, log: pl.LazyFrame) -> pl.LazyFrame:
        names = log.collect_schema()
        if "t" in names and self._t_is_step:
            log = log.with_columns(step=pl.coalesce("t", "step"))
        if len(self._one_hot_widths) == 1 and None not in self._one_hot_widths:
            log = log.with_columns(
                pl.when(_is_one_hot(vector))
                .then(pl.col(vector).list.arg_max().cast(pl.Int64))
                .alias(state)
                for vector, state in _STATE_NAMES.items()
                if vector in names
            )
        return self._without_placeholders(log.drop("t", strict=False))

    def _without_placeholders(self, log: pl.LazyFrame) -> pl.LazyFrame:
        for policy, path in self._placeholders.items():
            whose = "The log" if policy == SOLE_POLICY else f"The policy {policy!r}"
            self.notes.add(
                f"{whose} has no propensities: in {path} RLlib logged the placeholder probability "
                "1, as it does under epsilon-greedy, added noise, random warm-up steps and "
                "explore=False. To have them, record a policy that samples from its distribution "
                "(StochasticSampling or SoftQ)."
            )
        if not self._placeholders:
            return log
        if self._policies <= self._placeholders.keys():
            return log.drop("propensity")
        is_real = ~pl.col("policy_id").fill_null(SOLE_POLICY).is_in(list(self._placeholders))
        return log.with_columns(pl.when(is_real).then("propensity").alias("propensity"))

    def _standard(self, steps: pl.DataFrame) -> pl.DataFrame:
        columns = [pl.col(name) for name in (*_EPISODE_KEY, "t") if name in steps]
        columns += [pl.col("actions").alias("action"), pl.col("rewards").alias("reward")]
        columns += [
            pl.col(vector).alias(vector if steps[vector].dtype.is_nested() else state)
            for vector, state in _STATE_NAMES.items()
            if vector in steps
        ]
        columns += self._endings(steps)
        if "action_prob" in steps:
            columns.append(pl.col("action_prob").alias("propensity"))
        elif "action_logp" in steps:
            columns.append(pl.col("action_logp").exp().alias("propensity"))
        if scores := _scores_name(steps):
            columns.append(pl.col(scores).list.len().cast(pl.Int64).alias("n_actions"))
        if "module_id" in steps and (steps["module_id"] != SOLE_POLICY).any():
            policy = pl.col("module_id")
            columns.append(pl.when(policy != SOLE_POLICY).then(policy).alias("policy_id"))
        rows = steps.select(columns)
        if _is_continuous(rows["action"]):
            self.notes.add(DENSITIES)
        if "obs" in steps:
            self._one_hot_widths.add(_one_hot_width(steps))
        # Among several agents, `t` may count the environment's steps and not the agent's.
        if {"policy_id", "agent_id"} & {*rows.columns} or (
            "agent_index" in rows and (rows["agent_index"].cast(pl.String) != "0").any()
        ):
            self._t_is_step = False
        episode, step = self._numbered(rows)
        return pl.DataFrame({"episode": episode, "step": step}).hstack(rows)

    def _endings(self, steps: pl.DataFrame) -> list[pl.Expr]:
        if "terminateds" in steps:
            ended = pl.col("terminateds")
            cut = pl.col("truncateds") if "truncateds" in steps else pl.lit(False)
        elif "dones" in steps:
            self.notes.add(
                "The source has only `dones`: a time limit counts as termination, unless `infos` "
                "marks it."
            )
            marked = pl.col(TIME_LIMIT).fill_null(False) if TIME_LIMIT in steps else pl.lit(False)
            ended, cut = pl.col("dones") & ~marked, pl.col("dones") & marked
        else:
            return []
        return [ended.alias("terminated"), cut.alias("truncated")]

    def _numbered(self, rows: pl.DataFrame) -> tuple[Ints, Ints]:
        """Episode numbers and step counts. An id that returns after its end is a new episode."""
        ends = pl.col("terminated") | pl.col("truncated") if "truncated" in rows else pl.lit(False)
        key = [pl.col(name) if name in rows else pl.lit(None).alias(name) for name in _EPISODE_KEY]
        changes = [pl.col(name).ne_missing(pl.col(name).shift(-1)) for name in _EPISODE_KEY]
        runs = (
            rows.with_columns(*key, ends=ends, stop=pl.int_range(1, pl.len() + 1))
            .select(*_EPISODE_KEY, "ends", "stop")
            .filter(pl.any_horizontal("ends", pl.col("stop") == pl.len(), *changes))
        )
        episodes, offsets, start = [], [], 0
        for source, index, agent, is_over, stop in runs.iter_rows():
            episode, step = self._open.pop((source, index, agent), (self.episodes, 0))
            self.episodes += step == 0
            if not is_over:
                self._open[source, index, agent] = episode, step + stop - start
            episodes.append(episode)
            offsets.append(step - start)
            start = stop
        lengths = np.diff(runs["stop"].to_numpy(), prepend=0)
        return np.repeat(episodes, lengths), np.repeat(offsets, lengths) + np.arange(rows.height)


def _judged_probabilities(
    steps: pl.DataFrame, propensity: pl.Series
) -> list[tuple[str, bool, bool]]:
    """For each policy: whether some probability is surely real, and whether some is surely not.

    RLlib's placeholder is exactly 1. A real 1, as for the only unmasked action, is also what the
    softmax of the logged scores gives that action. A real density is not exactly 1.
    """
    is_one = pl.lit(propensity) == 1
    is_real, is_false = ~is_one, is_one & _is_continuous(steps["actions"])
    if (name := _scores_name(steps)) and (propensity == 1).any():
        scores = pl.col(name).cast(pl.List(pl.Float64))
        odds = (scores - scores.list.max()).list.eval(pl.element().exp())
        chance = odds.list.get(pl.col("actions"), null_on_oob=True) / odds.list.sum()
        is_false = is_one & (chance < _NEARLY_CERTAIN).fill_null(False)
        # Action values are no logits: a wide gap between them does not make an action certain.
        is_real = is_real if "q_values" in steps else ~is_false
    policy = pl.col("module_id") if "module_id" in steps else pl.lit(None, pl.String)
    judged = steps.select(policy=policy.fill_null(SOLE_POLICY), real=is_real, false=is_false)
    return judged.group_by("policy").agg(pl.all().any()).rows()


def _scores_name(steps: pl.DataFrame) -> str | None:
    """The column that has a logit or a value for each action, if the actions are discrete."""
    listed = (name for name in SCORES if steps.schema.get(name) == pl.List)
    return next(listed, None) if steps["actions"].dtype.is_integer() else None


def _is_continuous(actions: pl.Series) -> bool:
    kind = actions.dtype
    return (kind.inner if isinstance(kind, pl.List) else kind).is_float()


def _is_one_hot(name: str) -> pl.Expr:
    vector = pl.col(name).cast(pl.List(pl.Float64), strict=False).list
    return (vector.max() == 1) & (vector.count_matches(0.0) == vector.len() - 1)


def _one_hot_width(steps: pl.DataFrame) -> int | None:
    """The number of states, if each observation is the one-hot code of one."""
    kind = steps["obs"].dtype
    if not isinstance(kind, pl.List) or kind.inner == pl.String:
        return None
    # The first row settles it for most vectors.
    for rows in (steps.head(1), steps):
        if not rows.select(_is_one_hot("obs").all()).item():
            return None
    return len(steps["obs"][0])
