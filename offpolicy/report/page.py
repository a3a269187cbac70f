"""The report: one HTML page that needs no network and no script."""

from collections.abc import Iterable, Mapping
from concurrent.futures import Executor
from datetime import UTC, datetime
from typing import Any

import polars as pl

from offpolicy.errors import FileError, OptionError, counted, require_choice
from offpolicy.files.formats import needing_room
from offpolicy.files.replacing import replacing
from offpolicy.files.tables import FilePath
from offpolicy.files.writing import require_writable
from offpolicy.logs import LogSource, as_logs
from offpolicy.policy.deterministic import Chosen
from offpolicy.policy.kinds import LOGGED
from offpolicy.policy.names import Policies, named_policies
from offpolicy.report import evidence
from offpolicy.report.decision import decision, doubts_by_kind
from offpolicy.report.evaluation_tables import EvaluationTables
from offpolicy.report.inputs import inputs_of, listing
from offpolicy.report.outcomes import (
    COLORS,
    NO_EVIDENCE,
    OUTCOME,
    lifts_of,
    passed_though_worse,
    ranked,
    visible,
)
from offpolicy.report.weights import episode_weights
from offpolicy.version import __version__

MOST_DETAILED = 10
"""How many policies get charts and tables of their own."""


def write_report(result: EvaluationTables, path: FilePath, **options: Any) -> None:
    """Write an evaluation as one HTML page, atomically. The options are `render_report`'s."""
    policies = named_policies(options.get("policies"))
    require_report_path(path, [options.get("logs"), *policies.values()])
    page = render_report(result, **options)
    with needing_room(path), replacing(path) as (partial,):
        partial.write_text(page, encoding="utf-8")


def require_report_path(path: FilePath, inputs: Iterable[object]) -> None:
    """Refuse a path that cannot be written, or whose name says that it holds something else."""
    require_writable(path, inputs)
    if not str(path).lower().endswith((".html", ".htm")):
        raise FileError(f"Cannot write the report to {path}: end its name in .html.")


def render_report(
    result: EvaluationTables,
    *,
    title: str = "Policy evaluation",
    inputs: Mapping[str, object] | None = None,
    history: pl.DataFrame | None = None,
    logs: LogSource | None = None,
    policies: Policies = None,
    executor: Executor | None = None,
) -> str:
    """An evaluation as the text of a self-contained HTML page.

    Args:
        result: What `evaluate` returned.
        title: The page's name.
        inputs: Inputs and options to list: text, numbers, paths, or lists and mappings of those.
            Credentials in URLs, and values named like a secret, are hidden.
        history: The headline rows of `estimates` for every run of a job, after the columns
            `run` and `finished`; by default the result's own, if a job made it.
        logs: The log that was evaluated, to be listed among the inputs.
        policies: The policies that were evaluated. With `logs`, they add the distribution of
            their weights, which takes one more pass over the log.
        executor: Where to make that pass; by default, in threads.
    """
    if not isinstance(result, EvaluationTables):
        raise OptionError(f"A report needs the result of evaluate, not a {type(result).__name__}.")
    from offpolicy.report.charts import charts

    whole, targets = result.overall or result, named_policies(policies)
    lifts = ranked(lifts_of(whole.comparisons), whole.terms.lower_is_better)
    names = [name for name in (*lifts["policy"], result.baseline) if name != LOGGED]
    detailed = names[:MOST_DETAILED]
    for name in targets:
        require_choice("policy", name, names)
    sources, weights = {}, {}
    if logs is not None:
        logs = as_logs(logs)
        sources = inputs_of(logs, targets)
        drawn = {name: targets[name] for name in detailed if name in targets}
        # The weights of lists and of kernels are not those of whole episodes.
        is_smoothed = logs.density and any(isinstance(p, Chosen) for p in targets.values())
        if drawn and result.unit != "list" and not is_smoothed:
            weights = episode_weights(logs, drawn, executor, result.horizon)
    elif targets:
        raise OptionError("The weights of policies come from the log. Give logs= too.")
    if history is None:
        history = result.tables().get("history")
    gates = result.tables().get("gates")
    return _filled(
        title=title,
        result=result,
        whole=whole,
        decision=decision(result),
        let_pass=[] if gates is None else passed_though_worse(gates, result.decisions),
        doubts=doubts_by_kind(result),
        outcomes={*lifts[OUTCOME], *result.decisions["decision"]},
        policies=names,
        detailed=detailed,
        charts=charts(result, detailed, weights, history),
        inputs=listing(sources | dict(inputs or {}) | _settings(result)),
    )


def _settings(result: EvaluationTables) -> dict[str, object]:
    headlines = result.headlines.filter(pl.col("policy") != LOGGED)
    return {
        f"{result.unit.capitalize()}s": f"{result.episodes:,}",
        "Slots" if result.unit == "list" else "Steps": result.unit != "row" and f"{result.steps:,}",
        "Discount (gamma)": f"{result.gamma:g}",
        "Confidence": f"{100 * result.confidence:g}%",
        "Horizon": result.horizon and counted(result.horizon, "step"),
        "Sequential": result.planned
        and f"planned for {counted(result.planned, result.terms.unit)}",
        "Baseline": None if result.baseline == LOGGED else result.baseline,
        "Segments by": result.by,
        "Headline estimator": ", ".join(headlines["estimator"].unique(maintain_order=True)) or None,
    }


def _filled(**context: object) -> str:
    from jinja2 import Environment, PackageLoader, StrictUndefined

    environment = Environment(
        loader=PackageLoader("offpolicy.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        # Markup is a subclass of str, and is ours.
        finalize=lambda value: visible(value) if type(value) is str else value,
    )
    environment.globals |= {"colors": COLORS, "no_evidence": NO_EVIDENCE, "evidence": evidence}
    made = f"{datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    return environment.get_template("page.html").render(context, made=made, version=__version__)
