"""`learn` on a log with features and episodes of several steps: fitted Q iteration."""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from offpolicy.commands.evaluate import evaluate
from offpolicy.commands.held_out import (
    CANDIDATE,
    Clusters,
    judged,
    split_by_user,
    with_logger,
)
from offpolicy.errors import counted
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.results.frames import beside
from offpolicy.features.encoding import Encoding
from offpolicy.features.record import RowRecord
from offpolicy.features.sample import feature_columns
from offpolicy.learners.q_iteration import best_q, lookahead
from offpolicy.learners.sampled_log import SampledLog
from offpolicy.logs import Logs
from offpolicy.policy.learned import FeaturePolicy
from offpolicy.policy.weighting import Weighting
from offpolicy.tabular.learning.control.result import Learned
from offpolicy.tabular.learning.wording import basis

_UNTESTED = "It is untested. Evaluate it on other episodes; `split` holds some out."


@dataclass(frozen=True, repr=False)
class LearnedOnEpisodes(Learned):
    """`action_values` has each action's share of the logged rows, and of the policy's choices."""

    def summary(self) -> str:
        what = "a candidate" if self.policy is None else "a policy"
        rests_on = basis("fitted Q iteration", self.episodes, self.steps, self.gamma)
        return "\n".join([f"Learned {what} on features {rests_on}.", *self.notes])

    def shown(self) -> dict[str, pl.DataFrame]:
        return {"action_values": self.action_values}


def sampled(logs: Logs) -> SampledLog:
    """It needs no propensities."""
    return SampledLog.of(logs, Weighting.of(logs, {}), with_actions=True)


def on_episodes(logs: Logs, log: SampledLog, gamma: float) -> Learned:
    """Greedy on the fitted Q of the log's sample."""
    assert log.actions and log.fingerprint
    sample, actions = log.sample, log.actions.keys.to_series().alias(logs.labels("action")[0])
    encoding, nothing = Encoding.of(sample.features), np.empty(0, np.uint64)
    policy = FeaturePolicy(
        features=[column.source for column in feature_columns(logs)],
        actions=actions,
        available=logs.columns("available")[0].source if logs.has("available") else None,
        encoding=encoding,
        scorer=best_q(sample, encoding, len(actions), gamma),
        trained_on=log.fingerprint.text(),
        record=RowRecord(nothing, nothing, nothing),
    )
    chosen = policy.best(sample.features, sample.numbers.get("available"))
    shares = {
        name: np.bincount(codes, minlength=len(actions)) / len(sample)
        for name, codes in (("logged_share", sample.numbers["action"]), ("chosen_share", chosen))
    }
    ahead = f"It looks {counted(lookahead(gamma, sample.longest), 'step')} ahead."
    return LearnedOnEpisodes(
        policy=policy,
        comparisons=None,
        action_values=beside(actions.to_frame(), pl.DataFrame(shares), "action"),
        curve=None,
        method="model",
        gamma=gamma,
        episodes=log.episodes,
        steps=log.steps,
        truncated=log.truncated,
        passes=None,
        states=0,
        thin_states=0,
        min_visits=0,
        seed=None,
        notes=(ahead, *log.notes, _UNTESTED),
    )


def safe_on_episodes(
    logs: Logs, gamma: float, holdout: float, confidence: float, seed: int, cluster: Clusters
) -> Learned:
    """The policy of one part, if the weights show on the other that it beats the logger."""
    Options(confidence=confidence)  # refuses a bad level before the work
    train, test = split_by_user(with_logger(logs), holdout, seed, cluster)
    learned = on_episodes(train, sampled(train), gamma)
    assert isinstance(learned.policy, FeaturePolicy)
    held_out = evaluate(
        test, {CANDIDATE: learned.policy}, gamma=gamma, confidence=confidence, cluster=cluster
    )
    is_better, notes = judged(held_out, "episode")
    policy = learned.policy if is_better else None
    return replace(
        learned,
        policy=policy,
        comparisons=held_out.lifts,
        method="safe",
        seed=seed,
        notes=tuple(notes),
    )
