"""A log's sample of episodes, for the commands that fit a model to features and need no more."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any, Self

import numpy as np
import polars as pl

from offpolicy.errors import LogError, OptionError
from offpolicy.features.encoding import MOST_LABELS, ActionCodes
from offpolicy.features.sample import feature_columns
from offpolicy.learners.episode_sample import EpisodeSample, ratios_of
from offpolicy.learners.fates import Fates
from offpolicy.learners.linear_q import MOST_ACTIONS
from offpolicy.logs import Batch, Batches, Logs
from offpolicy.logs.fingerprint import Fingerprint
from offpolicy.policy.actions import Actions
from offpolicy.policy.available import as_mask, available_in
from offpolicy.policy.distribution import is_full
from offpolicy.policy.kinds import Target
from offpolicy.policy.probabilities import Probabilities
from offpolicy.policy.weighting import Weighting


@dataclass(frozen=True)
class SampledLog:
    """The sample, and the size and the record of the whole log. A record needs the actions."""

    sample: EpisodeSample
    actions: ActionCodes | None
    fingerprint: Fingerprint | None
    episodes: int
    steps: int
    truncated: int

    @classmethod
    def of(cls, logs: Logs, weighting: Weighting, with_actions: bool) -> "SampledLog":
        columns = feature_columns(logs) + logs.columns("reward") + logs.present("sample_weight")
        columns += [] if logs.bandit else logs.present("terminated", "truncated")
        actions = _coded_actions(logs) if with_actions else None
        columns += logs.columns("action") + logs.present("available") if actions else []
        with Batches(logs, columns + weighting.columns) as batches:
            work = partial(_sampled, weighting=weighting, actions=actions)
            return reduce(SampledLog.merge, batches.map(work, "Sampling episodes"))

    def merge(self, other: Self) -> Self:
        own, theirs = self.fingerprint, other.fingerprint
        return replace(
            self,
            sample=self.sample.merge(other.sample),
            fingerprint=own.merge(theirs) if own and theirs else None,
            episodes=self.episodes + other.episodes,
            steps=self.steps + other.steps,
            truncated=self.truncated + other.truncated,
        )

    @property
    def notes(self) -> list[str]:
        """What every fit to it rests on."""
        notes = ["Assumes that the features hold all that matters for what follows."]
        if len(self.sample) < self.steps:
            notes.append(f"It was fitted on a sample of {len(self.sample):,} steps.")
        return notes + ["Episodes that were cut off are taken to go on."] * (self.truncated > 0)


def _coded_actions(logs: Logs) -> ActionCodes:
    if logs.density:
        raise OptionError("With --density the actions are continuous, and have no values each.")
    keys = Actions.of(logs, None).keys
    if keys.height > MOST_LABELS:
        raise LogError(
            f"A fitted Q on features tells at most {MOST_LABELS} actions apart, and {logs.label} "
            f"has {keys.height:,}. Group them."
        )
    return ActionCodes(keys)


def _sampled(batch: Batch, weighting: Weighting, actions: ActionCodes | None) -> SampledLog:
    numbers: dict[str, Any] = {"reward": batch.numbers("reward"), "fate": Fates(False)(batch)}
    if batch.has("sample_weight"):
        numbers["weight"] = batch.numbers("sample_weight")
    if actions and batch.has("available"):
        numbers["available"] = as_mask(batch.once(available_in), actions.keys.to_series())
    probabilities = Probabilities(batch, weighting)
    for name in weighting.targets:
        numbers[ratios_of(name)] = np.exp(np.minimum(probabilities.log_ratio(name), 50.0))
    full: Mapping[str, Target] = {}
    if actions and actions.keys.height <= MOST_ACTIONS:
        full = {name: target for name, target in weighting.targets.items() if is_full(target)}
    sample = EpisodeSample.of(batch, numbers, pl.DataFrame(), full, actions)
    sizes = len(batch.starts), len(batch), int(batch.truncated.sum())
    return SampledLog(sample, actions, Fingerprint.of(batch) if actions else None, *sizes)
