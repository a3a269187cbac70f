"""What the forms of `learn --method safe` share: who is held out, and what the test decides."""

from dataclasses import replace
from typing import Literal, TypeAlias

from offpolicy.commands.split import LogPart, sides, split
from offpolicy.errors import counted
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.logs import ColumnSource, Logs
from offpolicy.logs.hints import Hints
from offpolicy.logs.scan import Sources, as_list

Clusters: TypeAlias = Sources | Literal[False] | None
"""The columns that group dependent episodes; False for none, and None to look for a user's id."""

CANDIDATE = "candidate"


def with_logger(logs: Logs) -> Logs:
    """The log, with a logger to be estimated if it tells nothing of its own."""
    is_given = logs.behavior is not None or logs.has("propensity") or logs.has("log_propensity")
    return logs if is_given else replace(logs, behavior="estimate", estimated=True)


def cluster_sources(logs: Logs, cluster: Clusters) -> list[ColumnSource]:
    """The clusters as given, or else a column with a name like `user_id`."""
    if cluster is not None:
        return as_list(cluster)
    user = Hints.of(logs, [*logs.structure(), *logs.columns("action", "reward")]).user
    return [user.source] if user else []


def split_by_user(
    logs: Logs, holdout: float, seed: int, cluster: Clusters
) -> tuple[LogPart, LogPart]:
    """`split`, but by default by a column with a name like `user_id`, which may have nulls."""
    if cluster is not None:
        return split(logs, holdout, seed=seed, cluster=cluster)
    return sides(logs, logs.assign("unit", cluster_sources(logs, None)), holdout, seed)


def judged(held_out: Evaluation, unit: str) -> tuple[bool, list[str]]:
    """Whether the candidate is shown to be better than the logger, and the notes that say so."""
    is_better = held_out.lifts["decision"].item() == "better"
    verdict = "It passed the test" if is_better else "No improvement was shown"
    return is_better, [
        f"{verdict} on {counted(held_out.episodes, f'held-out {unit}')}. {held_out.answers()[0]}",
        *held_out.notes,
        *["No policy is returned or written."] * (not is_better),
    ]
