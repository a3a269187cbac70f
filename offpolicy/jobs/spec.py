"""What a job file may say."""
# ruff: noqa: RUF012 (pydantic copies the defaults)

from pathlib import Path
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    ValidationInfo,
    field_validator,
)

from offpolicy.errors import require_choice
from offpolicy.evaluation.metrics import MOST_METRICS
from offpolicy.jobs.forms import column_of
from offpolicy.jobs.paths import (
    existing_path,
    folder_or_bucket,
)
from offpolicy.jobs.sections import (
    Database,
    Dates,
    Gate,
    MetricKeys,
    Origin,
    RoleColumns,
    Section,
    Table,
)
from offpolicy.jobs.values import (
    AsWritten,
    Column,
    Columns,
    Count,
    Folder,
    KnownEstimator,
    Logger,
    Number,
    as_clusters,
    as_condition,
    as_list,
    as_option,
    as_policy,
    by_name,
)
from offpolicy.policy.kinds import LOGGED
from offpolicy.policy.names import unique_names
from offpolicy.policy.written import KINDS

POLICY_TABLES = ("policies", "targets", *KINDS)


def _policy_names(keys: dict[str, Any]) -> list[str]:
    return [name for table in POLICY_TABLES for name in keys.get(table, ())]


class Job(Section):
    """The keys of a job file: the options of `evaluate` and `scan_logs`, and the job's own."""

    logs: Origin
    out: Annotated[str, AfterValidator(folder_or_bucket)]
    where: Annotated[str, AfterValidator(as_condition)] | None = None
    gamma: Annotated[Number, as_option("gamma")] | None = None
    gamma_per: Annotated[AsWritten, as_option("gamma_per")] = None
    objective: Annotated[str, as_option("objective")] = "return"
    assume: Annotated[str, as_option("assume")] | None = None
    estimators: Annotated[list[KnownEstimator], BeforeValidator(as_list)] = []
    confidence: Annotated[Number, as_option("confidence")] = 0.95
    by: Columns = []
    cluster: Annotated[Any, AfterValidator(as_clusters)] = None
    q_hat: str | dict[str, str] | None = None
    v_hat: str | dict[str, str] | None = None
    clip: Annotated[Number, as_option("clip")] | None = None
    reward_range: Annotated[AsWritten, as_option("reward_range")] = None
    horizon: Annotated[Count, as_option("horizon")] | None = None
    sequential: Annotated[Any, as_option("sequential")] = True
    slate: Annotated[Any, as_option("slate")] = None
    bandwidth: Annotated[Any, as_option("bandwidth")] = None
    bandit: bool = False
    episodes_from_flags: bool = False
    density: bool = False
    estimated: bool = False
    behavior: Logger = None
    loggers: dict[str, Logger] = {}
    batch_rows: Annotated[Count, Field(ge=1)] | None = None
    scratch: Folder | None = None
    scheduler: str | None = None
    cache: bool | str = True
    keep: Annotated[Count, Field(ge=2)] = 30
    report: bool | str = False
    columns: RoleColumns = Field(default_factory=RoleColumns)
    policies: dict[str, Annotated[str, AfterValidator(existing_path)]] = {}
    targets: dict[str, Column] = {}
    always: dict[str, Annotated[AsWritten, as_policy("always")]] = {}
    chosen: dict[str, Annotated[AsWritten, as_policy("chosen")]] = {}
    matched: dict[str, Annotated[AsWritten, as_policy("matched")]] = {}
    probabilities: dict[str, Annotated[AsWritten, as_policy("probabilities")]] = {}
    scores: dict[str, Annotated[AsWritten, as_policy("scores")]] = {}
    baseline: str = LOGGED
    metrics: Annotated[
        dict[str, MetricKeys], Field(max_length=MOST_METRICS), BeforeValidator(by_name)
    ] = {}
    window: Dates | None = None
    gates: Annotated[list[Gate], BeforeValidator(as_list)] = []

    @property
    def policy_names(self) -> list[str]:
        return _policy_names(dict(self))

    @property
    def log_paths(self) -> list[str]:
        if isinstance(self.logs, Database):
            return []
        return [self.logs.table] if isinstance(self.logs, Table) else self.logs

    @property
    def behavior_files(self) -> list[str]:
        loggers = self.behavior, *self.loggers.values()
        return [own for own in loggers if isinstance(own, str) and own != "estimate"]

    def gated_by(self, gate: Gate) -> list[str]:
        return gate.policies(self.policy_names, self.baseline)

    @field_validator("cache")
    @classmethod
    def _cache(cls, value: bool | str, info: ValidationInfo) -> bool | str:
        if isinstance(value, str) and value.strip().lower() in ("true", "false", "yes", "no"):
            raise ValueError("Write true or false without quotes, or name a folder.")
        return value if isinstance(value, bool) else folder_or_bucket(value, info)

    @field_validator("report")
    @classmethod
    def _report(cls, value: bool | str) -> bool | str:
        if isinstance(value, str) and not (Path(value).name == value and value.endswith(".html")):
            raise ValueError("Give true, or a name without folders such as 'nightly.html'.")
        return value

    @field_validator(*POLICY_TABLES)
    @classmethod
    def _names(cls, named: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        unique_names([(name, name) for name in (*_policy_names(info.data), *named)])
        return named

    @field_validator(*KINDS)
    @classmethod
    def _no_stray_keys(cls, named: dict[str, Any]) -> dict[str, Any]:
        # Under [always], `horizon = 5` would be a policy.
        for name in named.keys() & {*cls.model_fields, "epsilon", "temperature"} - {*KINDS}:
            where = "above all tables" if name in cls.model_fields else "in a policy's own { }"
            raise ValueError(f"The key {name} belongs {where}. If it is a policy, rename it.")
        return named

    @field_validator("baseline")
    @classmethod
    def _is_a_policy(cls, name: str, info: ValidationInfo) -> str:
        if info.data.keys() >= {*POLICY_TABLES}:
            require_choice("baseline", name, [*_policy_names(info.data), LOGGED])
        return name

    @field_validator("gates")
    @classmethod
    def _fit_the_job(cls, gates: list[Gate], info: ValidationInfo) -> list[Gate]:
        keys = info.data
        if keys.keys() >= {*POLICY_TABLES, "baseline", "metrics", "columns"}:
            reward = column_of(keys["columns"].reward or "reward", "reward")
            name = reward if isinstance(reward, str) else reward.meta.output_name()
            metrics = keys["metrics"] or {name: MetricKeys(column=name)}
            for gate in gates:
                gate.require_fits(_policy_names(keys), keys["baseline"], metrics)
        return gates

    @field_validator("loggers")
    @classmethod
    def _in_place_of_behavior(cls, loggers: dict[str, Any], info: ValidationInfo) -> dict[str, Any]:
        if info.data.get("behavior") is not None:
            raise ValueError("Give either behavior or [loggers], not both.")
        return loggers
