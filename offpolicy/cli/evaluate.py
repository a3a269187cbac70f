"""`offpolicy evaluate`."""

from typing import Annotated, Literal

from cyclopts import Parameter

import offpolicy as op
from offpolicy.cli.flags import (
    DEFAULT_COLUMNS,
    NO_POLICIES,
    Format,
    Gamma,
    LogFlags,
    PolicyFlags,
    Sources,
    clusters,
    passed_on,
)
from offpolicy.cli.output import emit
from offpolicy.errors import OptionError


def evaluate(
    logs: Sources,
    /,
    *,
    baseline: str | None = None,
    metrics: Annotated[list[str] | None, Parameter(name="--metric")] = None,
    gamma: Gamma = None,
    gamma_per: str | None = None,
    objective: Literal["return", "average"] = "return",
    assume: Literal["markov"] | None = None,
    estimators: Annotated[list[str] | None, Parameter(name="--estimator")] = None,
    confidence: float = 0.95,
    by: list[str] | None = None,
    cluster: list[str] | None = None,
    no_cluster: bool = False,
    q_hat: list[str] | None = None,
    v_hat: list[str] | None = None,
    clip: float | None = None,
    reward_range: Annotated[
        tuple[float, float] | None, Parameter(allow_leading_hyphen=True)
    ] = None,
    horizon: int | None = None,
    sequential: str | None = None,
    slate: Literal["independent", "cascade", "additive"] | None = None,
    bandwidth: str | None = None,
    report: str | None = None,
    scheduler: str | None = None,
    format: Format = "table",
    policies: PolicyFlags = NO_POLICIES,
    columns: LogFlags = DEFAULT_COLUMNS,
) -> None:
    """Estimate what policies would have earned.

    Args:
        baseline: The policy that the others are compared with; by default the logging policy.
        metrics: An outcome, as [NAME=]COLUMN; by default the reward. Repeat it to add guardrails,
            which must not be harmed. Options follow after commas:
            lower-is-better, margin=NUMBER, per=COLUMN, quantile=0.95, cvar=0.05 and
            reward-range=LOW:HIGH.
        gamma_per: The span of --time that gamma applies to, such as 1d, in place of a step.
        objective: With average, ask for the long-run reward per step of endless episodes.
        assume: Declare that the state holds all that matters for what follows. A fitted model may
            then answer where importance sampling cannot, and predict beyond the end of the log.
        estimators: ois, wis, pdis, wpdis, dr, wdr, model or magic; repeat for several.
        confidence: The level of the intervals.
        by: A column whose values each get their own result; repeat for several.
        cluster: A column that groups episodes which are not independent, such as the user. By
            default, one with a name like user_id.
        no_cluster: Episodes are independent, whatever columns the log has.
        q_hat: A column of your prediction for the logged action, as COLUMN or NAME=COLUMN.
        v_hat: A column of that prediction's mean under the policy, as COLUMN or NAME=COLUMN.
        clip: A cap on the importance weights. The intervals widen by what it removes.
        reward_range: LOW HIGH, the bounds of an episode's return; -inf or inf if one is unknown.
        horizon: Ask for the return of the first so many steps.
        sequential: Give intervals that hold however often a growing log is looked at. A number
            may follow, the planned count of episodes; keep it between looks.
        slate: For ranked lists, with one episode for each list, the click model to assume.
        bandwidth: With --density, how near to a --chosen action a logged one must be to count:
            auto, or a number.
        report: An HTML file to write, with the decision, the evidence and its limits.
        scheduler: The address of a Dask scheduler, whose workers are to read the log.
    """
    options = passed_on(locals(), "no_cluster", "report", "scheduler")
    from offpolicy.cli.metrics import typed_bandwidth, typed_metrics
    from offpolicy.cli.policies import typed_columns, typed_policies
    from offpolicy.parallel import connected

    options |= {"cluster": clusters(cluster, no_cluster), "sequential": _plan(sequential)}
    if report is not None:
        from offpolicy.report.inputs import as_stated
        from offpolicy.report.page import require_report_path

        require_report_path(report, [logs, columns.behavior])
    scanned = columns.scan(logs)
    targets = typed_policies(scanned, vars(policies))
    with connected(scheduler) as executor:
        options |= {
            "metrics": typed_metrics(scanned, metrics),
            "bandwidth": typed_bandwidth(bandwidth),
            "q_hat": typed_columns("--q-hat", q_hat),
            "v_hat": typed_columns("--v-hat", v_hat),
        }
        result = op.evaluate(scanned, targets, executor=executor, **options)
        if report is not None:
            stated = {"Cluster": options["cluster"], "Q-hat": q_hat, "V-hat": v_hat, "Clip": clip}
            inputs = as_stated(
                stated
                | {
                    "reward_range": reward_range,
                    "Metrics": metrics,
                    "Slate": slate,
                    "Assume": assume,
                    "Objective": None if objective == "return" else objective,
                    "Gamma per": gamma_per,
                    "Bandwidth": bandwidth,
                }
            )
            op.write_report(
                result, report, logs=scanned, policies=targets, inputs=inputs, executor=executor
            )
    emit(result, format)


def _plan(text: str | None) -> bool | int:
    if text is None or text.lower() in ("true", "false"):
        return text is not None and text.lower() == "true"
    try:
        return int(text)
    except ValueError:
        raise OptionError(
            f"--sequential stands alone, or takes a whole number such as 50000, not {text!r}."
        ) from None
