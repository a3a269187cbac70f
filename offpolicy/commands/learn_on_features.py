"""`learn` on a log with features: greedy on a model of the reward, if that beats the logger."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import polars as pl

from offpolicy.audits.features import fault_of
from offpolicy.commands.evaluate import evaluate
from offpolicy.commands.held_out import (
    CANDIDATE,
    Clusters,
    cluster_sources,
    judged,
    split_by_user,
    with_logger,
)
from offpolicy.errors import LogError, counted
from offpolicy.evaluation.options import Options
from offpolicy.evaluation.results.frames import beside
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.features.greedy import PROPENSITY, GreedyFit, TrainingSample
from offpolicy.features.leaks import refuse_copies
from offpolicy.features.record import RowRecord
from offpolicy.features.sample import CONTEXT, UNIT, Cells, feature_columns
from offpolicy.logs import Batch, Batches, Logs, scan_logs
from offpolicy.logs.fingerprint import Fingerprint
from offpolicy.policy.available import as_mask, listed_actions
from offpolicy.policy.deterministic import chosen
from offpolicy.policy.kinds import AsLogged
from offpolicy.policy.learned import FeaturePolicy, best_available
from offpolicy.policy.probabilities import Probabilities
from offpolicy.policy.weighting import Weighting
from offpolicy.tabular.learning.control.result import Learned

# Its lower end leaves a chance of 5% that a policy which is no better passes.
_CONFIDENCE = 0.9


@dataclass(frozen=True, repr=False)
class LearnedOnFeatures(Learned):
    """`action_values` has each action's logged share and mean reward, and its share of choices."""

    def summary(self) -> str:
        what = "a candidate" if self.policy is None else "a policy"
        rows, actions = counted(self.steps, "row"), counted(self.action_values.height, "action")
        return "\n".join([f"Learned {what} on features, for {actions}, from {rows}.", *self.notes])

    def shown(self) -> dict[str, pl.DataFrame]:
        return {"action_values": self.action_values}


@dataclass(frozen=True)
class _Candidate:
    """A greedy policy, and each training row's action by the fit that has not seen it."""

    policy: FeaturePolicy
    cells: Cells
    cross_fitted: pl.DataFrame
    trial: Evaluation
    rows: int


def on_features(logs: Logs, cluster: Clusters) -> Learned:
    """Greedy if a cross-fitted estimate shows a gain, or if the logger chose uniformly."""
    candidate = _candidate(logs := with_logger(logs), cluster)
    trial = candidate.trial
    outcome = trial.lifts["decision"].item()
    is_kept = outcome == "better" or (outcome == "undecided" and _is_uniform(candidate.cells))
    notes = [
        f"Out of fold: {trial.answers()[0]}",
        "Evaluate it on rows that it was not learned from; `split` holds some out."
        if is_kept
        else "No gain over the logger was shown, so the policy acts as the logger does. Log more.",
    ]
    policy = candidate.policy if is_kept else replace(candidate.policy, scorer=None)
    return _learned(candidate, policy, "model", trial, notes)


def safe_on_features(
    logs: Logs, holdout: float, confidence: float, seed: int, cluster: Clusters
) -> Learned:
    """The greedy policy of one part, if its lower bound on the other is above the logger."""
    Options(confidence=confidence)  # refuses a bad level before the work
    train, test = split_by_user(with_logger(logs), holdout, seed, cluster)
    candidate = _candidate(train, cluster)
    held_out = evaluate(test, {CANDIDATE: candidate.policy}, confidence=confidence, cluster=cluster)
    is_better, notes = judged(held_out, "row")
    return replace(
        _learned(candidate, candidate.policy if is_better else None, "safe", held_out, notes),
        seed=seed,
    )


def _candidate(logs: Logs, cluster: Clusters) -> _Candidate:
    features, ties = feature_columns(logs), cluster_sources(logs, cluster)
    weighting = Weighting.of(logs, {"any": AsLogged()}, clusters=ties)
    clusters = logs.assign("unit", ties)
    columns = [
        *features,
        *clusters,
        *logs.columns("action", "reward"),
        *logs.present("sample_weight"),
    ]
    with Batches(logs, columns + weighting.columns) as batches:
        work = partial(_sampled, weighting=weighting, clusters=[column.name for column in clusters])
        parts = batches.map(work, "Sampling rows")
        sample, fingerprint, rows = next(parts)
        for own, seen, count in parts:
            sample, fingerprint, rows = sample.merge(own), fingerprint.merge(seen), rows + count
    cells = sample.whole()
    _refuse_leaks(cells, [column.label for column in features], logs.estimated)
    contexts, propensity = (cells.rows[name].to_numpy() for name in (CONTEXT, PROPENSITY))
    record = RowRecord.of(contexts, cells.rows["action"], propensity)

    def fitted(reweighed: bool) -> _Candidate:
        fit = GreedyFit.of(cells, len(features), reweighed)
        policy = FeaturePolicy(
            features=[column.source for column in features],
            actions=fit.actions.keys.to_series().alias(logs.labels("action")[0]),
            available=logs.columns("available")[0].source if logs.has("available") else None,
            encoding=fit.encoding,
            scorer=fit.scorer,
            trained_on=fingerprint.text(),
            record=record,
        )
        choices = _cross_fitted(fit, cells)
        return _Candidate(
            policy, cells, choices, _trial(cells, choices, logs.labels("reward")[0]), rows
        )

    plain = fitted(reweighed=False)
    if _is_uniform(cells) or not _looks_confounded(plain.trial):
        return plain
    return max(plain, fitted(reweighed=True), key=lambda each: _value(each.trial, "dr"))


def _refuse_leaks(cells: Cells, labels: list[str], is_estimated: bool) -> None:
    refuse_copies(cells, labels)
    inverses = replace(cells, mean=1 / cells.rows[PROPENSITY].to_numpy())
    if not is_estimated and (fault := fault_of(inverses, labels)):
        raise LogError(fault[1])


def _looks_confounded(trial: Evaluation) -> bool:
    """Whether the model promises more than the weights bear out."""
    error = trial.estimates.filter(estimator="wdr")["std_error"].item() or 0.0
    return _value(trial, "model") > _value(trial, "wdr") + 2 * error


def _value(trial: Evaluation, estimator: str) -> float:
    return trial.estimates.filter(estimator=estimator)["value"].item() or 0.0


def _sampled(
    batch: Batch, weighting: Weighting, clusters: Sequence[str]
) -> tuple[TrainingSample, Fingerprint, int]:
    propensity = Probabilities(batch, weighting).propensity
    return TrainingSample.of(batch, clusters, propensity), Fingerprint.of(batch), len(batch)


def _cross_fitted(fit: GreedyFit, cells: Cells) -> pl.DataFrame:
    """By row, the codes of the logged and of the greedy action, and the score of each."""
    parts, actions = [], fit.actions.keys.to_series()
    for at, scores in fit.out_of_fold():
        mask = (
            as_mask(listed_actions(cells.rows["available"][at]), actions)
            if "available" in cells.rows
            else None
        )
        logged, best, rows = (
            fit.examples.action[at],
            best_available(scores[:, :-1], mask),
            np.arange(len(scores)),
        )
        parts.append(
            {
                "action": logged,
                "choice": best,
                "q_hat": scores[rows, logged],
                "v_hat": scores[rows, best],
            }
        )
    return pl.concat(map(pl.DataFrame, parts))


def _trial(cells: Cells, choices: pl.DataFrame, reward: str) -> Evaluation:
    """What learning this way earns, on the training rows that each fold's policy has not seen."""
    given = {
        "reward": cells.mean,
        "propensity": cells.rows[PROPENSITY],
        "sample_weight": cells.weight,
        "unit": cells.rows[UNIT],
    }
    rows = choices.hstack(pl.DataFrame(given))
    is_clustered = rows["unit"].n_unique() < rows.height
    rows = rows.drop(["sample_weight"] * bool((cells.weight == 1).all()))
    return evaluate(
        scan_logs(rows, bandit=True, reward=pl.col("reward").alias(reward)),
        {CANDIDATE: chosen("choice")},
        q_hat="q_hat",
        v_hat="v_hat",
        confidence=_CONFIDENCE,
        cluster="unit" if is_clustered else False,
    )


def _is_uniform(cells: Cells) -> bool:
    """Whether the logger used no knowledge, so that a greedy policy can throw none away."""
    rows = cells.rows
    choices = (
        listed_actions(rows["available"]).lengths
        if "available" in rows
        else rows["action"].n_unique()
    )
    return bool(np.allclose(rows[PROPENSITY].to_numpy() * choices, 1, atol=0.02))


def _learned(
    candidate: _Candidate,
    policy: FeaturePolicy | None,
    method: str,
    trial: Evaluation,
    notes: list[str],
) -> Learned:
    cells, actions, codes = candidate.cells, candidate.policy.actions, candidate.cross_fitted
    size = len(actions) + 1
    logged, earned = (
        np.bincount(codes["action"], x, size)[:-1]
        for x in (cells.weight, cells.weight * cells.mean)
    )
    picked = np.bincount(codes["choice"].to_numpy() % size, cells.weight, size)[:-1]
    total = cells.weight.sum()
    figures = {
        "logged_share": logged / total,
        "logged_mean": earned / logged,
        "chosen_share": picked / total,
    }
    return LearnedOnFeatures(
        policy=policy,
        comparisons=trial.lifts,
        action_values=beside(actions.to_frame(), pl.DataFrame(figures), "action"),
        curve=None,
        method=method,
        gamma=1.0,
        episodes=candidate.rows,
        steps=candidate.rows,
        truncated=0,
        passes=None,
        states=0,
        thin_states=0,
        min_visits=0,
        seed=None,
        notes=tuple(notes),
    )
