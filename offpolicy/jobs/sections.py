"""The tables of a job file."""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    create_model,
    model_validator,
)

from offpolicy.errors import require_choice
from offpolicy.evaluation.metrics import Metric
from offpolicy.jobs.forms import column_of
from offpolicy.jobs.paths import (
    database_uri,
    job_path,
    job_pattern,
)
from offpolicy.jobs.values import (
    AsWritten,
    Column,
    Count,
    Moment,
    Number,
    as_list,
    as_moment,
    role_key,
)
from offpolicy.policy.kinds import LOGGED
from offpolicy.roles import LOG_ROLES

_MOST_DAYS = 36_500


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


_ROLE_KEYS: dict[str, Any] = {n: (role_key(n, role), None) for n, role in LOG_ROLES.items()}


class RoleColumns(create_model("RoleKeys", __base__=Section, **_ROLE_KEYS)):  # type: ignore[misc]
    """The roles of `scan_logs`."""


class Table(Section):
    """A Delta or Iceberg table, at a version or else as it is now."""

    table: Annotated[str, AfterValidator(job_path)]
    version: Count | None = None


class Database(Section):
    """A SQL query. Its `uri` may hold a password, and so is never shown."""

    query: str
    uri: Annotated[str, AfterValidator(database_uri), Field(repr=False, exclude=True)]


def _kind_of_logs(value: object) -> str:
    if isinstance(value, Section):
        return type(value).__name__
    if not isinstance(value, dict):
        return "Files"
    return "Database" if value.keys() & Database.model_fields else "Table"


Files: TypeAlias = Annotated[
    list[Annotated[str, AfterValidator(job_pattern)]], BeforeValidator(as_list)
]
Origin: TypeAlias = Annotated[
    Annotated[Files, Tag("Files")]
    | Annotated[Table, Tag("Table")]
    | Annotated[Database, Tag("Database")],
    Discriminator(_kind_of_logs),
]


class Dates(Section):
    """When the selected episodes start, or their rows lie. `days` and `lag_days` move nightly."""

    column: Column = None
    select: Literal["started", "active"] | None = None
    unit: Literal["s", "ms", "us", "ns"] | None = None
    since: Moment | None = None
    before: Moment | None = None
    days: Annotated[Count, Field(ge=1, le=_MOST_DAYS)] | None = None
    lag_days: Annotated[Count, Field(ge=0, le=_MOST_DAYS)] | None = None

    @model_validator(mode="after")
    def _agree(self) -> Self:
        if self.since and self.days:
            raise ValueError("Give either since or days, not both.")
        if self.before and self.lag_days is not None:
            raise ValueError("Give either before or lag_days, not both.")
        if self.since and self.before and self.since >= self.before:
            raise ValueError("since must be earlier than before, which is not itself included.")
        return self

    def bounds(self, now: datetime) -> tuple[datetime | None, datetime | None]:
        """Since and before. A moving window ends at the last midnight in UTC, less the lag."""
        before = self.before
        if before is None and (self.days or self.lag_days is not None):
            before = as_moment(now.astimezone(UTC).date()) - timedelta(self.lag_days or 0)
        return before - timedelta(self.days) if before and self.days else self.since, before


class MetricKeys(Section):
    """The arguments of `Metric`."""

    column: Column
    per: Column = None
    quantile: Number | None = None
    cvar: Number | None = None
    lower_is_better: bool = False
    margin: Number = 0
    reward_range: AsWritten = None

    @model_validator(mode="before")
    @classmethod
    def _column_alone(cls, given: object) -> object:
        if isinstance(given, dict) and "sql" in given:
            rest = {key: own for key, own in given.items() if key != "sql"}
            return {"column": {"sql": given["sql"]}} | rest
        return given if isinstance(given, dict) else {"column": given}

    @model_validator(mode="after")
    def _is_a_metric(self) -> Self:
        self.named("metric")
        return self

    def named(self, name: str) -> Metric:
        columns = {"column": column_of(self.column, name), "per": column_of(self.per, "unit")}
        return Metric(**dict(self) | columns)


class Gate(Section):
    """What a policy, or else every policy but the baseline, must show in every segment."""

    policy: str | None = None
    metric: str | None = None
    least_verdict: Literal["ok", "caution"] | None = None
    lift_above: Number | None = None
    no_worse: Literal[True] | None = None
    value_above: Number | None = None
    value_below: Number | None = None
    ess_above: Number | None = None
    episodes_above: Annotated[Count, Field(ge=0)] | None = None
    newest_within_days: Annotated[Count, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not self.conditions:
            *others, last = list(type(self).model_fields)[2:]
            raise ValueError(f"Give {', '.join(others)} or {last}.")
        return self

    @property
    def conditions(self) -> dict[str, Any]:
        return self.model_dump(exclude={"policy", "metric"}, exclude_none=True)

    @property
    def compares(self) -> bool:
        return self.lift_above is not None or self.no_worse is not None

    def policies(self, names: list[str], baseline: str) -> list[str]:
        """Those that it applies to. Freshness and volume need none but the logger."""
        others = [self.policy] if self.policy else [name for name in names if name != baseline]
        is_of_data = self.conditions.keys() <= {"episodes_above", "newest_within_days"}
        return others or [LOGGED] * is_of_data

    def require_fits(self, names: list[str], baseline: str, metrics: dict[str, MetricKeys]) -> None:
        if not self.policies(names, baseline):
            raise ValueError(
                "A gate needs a policy besides the baseline. Add one, as under [policies] or "
                "[targets]."
            )
        if self.policy:
            require_choice("policy", self.policy, [*names, LOGGED])
        if self.policy == baseline and self.compares:
            raise ValueError(
                f"{baseline!r} is the baseline, which has no lift. Gate another policy."
            )
        require_choice("metric", name := self.metric or next(iter(metrics)), metrics)
        if metrics[name].lower_is_better and self.value_above is not None:
            raise ValueError(f"Lower is better in {name!r}. Give value_below, not value_above.")
