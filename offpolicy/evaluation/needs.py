"""The columns of a log that an evaluation needs, for the error that names all that are missing."""

from collections.abc import Iterator, Mapping

from offpolicy.evaluation.options import Options
from offpolicy.logs import Logs
from offpolicy.logs.missing import Need, needs_of_roles
from offpolicy.policy.needs import needs_of_policies
from offpolicy.policy.sources import TargetSource


def needs_of_evaluation(
    logs: Logs, targets: Mapping[str, TargetSource], options: Options
) -> Iterator[Need]:
    yield from needs_of_roles(logs, *["reward"] * (not options.metrics))
    yield from needs_of_policies(logs, targets.values())
    for metric in options.metrics.values():
        yield from (("metric", own) for own in (metric.column, metric.per) if own is not None)
    yield from (("by", source) for source in options.by)
    yield from (("cluster", source) for source in options.cluster or ())
    for pair in options.predictions.values():
        yield from zip(("q_hat", "v_hat"), pair, strict=True)
    yield from needs_of_roles(logs, *["time"] * (options.gamma_per is not None))
    yield from needs_of_roles(
        logs, *["state"] * (options.wants_markov and not logs.has("features"))
    )
