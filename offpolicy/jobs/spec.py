"""What a job file may say."""

from datetime import UTC, date, datetime, time, timedelta
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    PlainSerializer,
    Tag,
    ValidationInfo,
    create_model,
    field_validator,
    model_validator,
)

from offpolicy.errors import require_choice
from offpolicy.evaluation.options import Options
from offpolicy.jobs.forms import column_of, logger_of, spelled, target_of
from offpolicy.jobs.paths import (
    database_uri,
    existing_path,
    folder_or_bucket,
    job_path,
    job_pattern,
    local_folder,
)
from offpolicy.logs.sql import sql_expression
from offpolicy.policy.names import unique_names
from offpolicy.policy.written import KINDS
from offpolicy.roles import CONSTANT_ROLES, LOG_ROLES, Role

_MOST_DAYS = 36_500
POLICY_TABLES = ("policies", "targets", *KINDS)


def _as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _no_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Give a number, not true or false.")
    return value


def _moment(value: object) -> datetime:
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            value = None
    if not isinstance(value, date):
        raise ValueError("Give a date such as 2025-01-31, or a time such as 2025-01-31T06:00:00Z.")
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _option(name: str) -> AfterValidator:
    """Holds a value to the rule that `evaluate` has for its option."""

    def checked(value: Any) -> Any:
        Options.of(**{name: value})
        return value

    return AfterValidator(checked)


def _form(kind: str) -> AfterValidator:
    """Holds an entry to the rules of its kind of policy."""

    def checked(entry: Any) -> Any:
        target_of(kind, entry)
        return entry

    return AfterValidator(checked)


def _column(value: object) -> object:
    is_sql = isinstance(value, dict) and list(value) == ["sql"] and isinstance(value["sql"], str)
    if not (is_sql or isinstance(value, str)):
        raise ValueError("""Give a column's name, or an expression such as {sql = "a - b"}.""")
    column_of(value, "sql")
    return value


def _clusters(value: object) -> object:
    if value is True:
        raise ValueError("Give a column's name, a list of them, or false for independent episodes.")
    return value if value is False else list(map(_column, _as_list(value))) or None


def _column_or_number(value: object) -> object:
    if not isinstance(value, str | int | float | dict) or isinstance(value, bool):
        raise ValueError("Give a column's name, or a number if it is the same in every row.")
    return _column(value) if isinstance(value, dict) else value


def _condition(text: str) -> str:
    sql_expression(text, "where")
    return text


def _role_key(name: str, role: Role) -> object:
    if name in CONSTANT_ROLES:
        return Annotated[AsWritten, AfterValidator(_column_or_number)]
    return Columns | None if role.several else Column


AsWritten: TypeAlias = Annotated[Any, PlainSerializer(spelled, when_used="json")]
Column: TypeAlias = Annotated[Any, AfterValidator(_column)]
Columns: TypeAlias = Annotated[list[Column], BeforeValidator(_as_list)]
Number: TypeAlias = Annotated[float, BeforeValidator(_no_flag), Field(allow_inf_nan=False)]
Count: TypeAlias = Annotated[int, BeforeValidator(_no_flag)]
Moment: TypeAlias = Annotated[datetime, BeforeValidator(_moment)]
Folder: TypeAlias = Annotated[str, AfterValidator(local_folder)]
KnownEstimator: TypeAlias = Annotated[str, _option("estimators")]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, defer_build=True)


_ROLE_KEYS: dict[str, Any] = {n: (_role_key(n, role), None) for n, role in LOG_ROLES.items()}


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
    list[Annotated[str, AfterValidator(job_pattern)]], BeforeValidator(_as_list)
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
            before = _moment(now.astimezone(UTC).date()) - timedelta(self.lag_days or 0)
        return before - timedelta(self.days) if before and self.days else self.since, before


class Gate(Section):
    """What a policy, or else every policy, must show in every segment."""

    policy: str | None = None
    least_verdict: Literal["ok", "caution"] | None = None
    lift_above: Number | None = None
    value_above: Number | None = None
    ess_above: Number | None = None
    newest_within_days: Annotated[Count, Field(ge=0)] | None = None
    episodes_above: Annotated[Count, Field(ge=0)] | None = None

    @model_validator(mode="after")
    def _asks_something(self) -> Self:
        if not self.conditions:
            raise ValueError(
                "Give least_verdict, lift_above, value_above, ess_above, episodes_above or "
                "newest_within_days."
            )
        return self

    @property
    def conditions(self) -> dict[str, Any]:
        return self.model_dump(exclude={"policy"}, exclude_none=True)


def _policy_names(keys: dict[str, Any]) -> list[str]:
    return [name for table in POLICY_TABLES for name in keys.get(table, ())]


class Job(Section):
    """The keys of a job file: the options of `evaluate` and `scan_logs`, and the job's own."""

    logs: Origin
    out: Annotated[str, AfterValidator(folder_or_bucket)]
    where: Annotated[str, AfterValidator(_condition)] | None = None
    gamma: Annotated[Number, _option("gamma")] = 1.0
    estimators: Annotated[list[KnownEstimator], BeforeValidator(_as_list)] = []
    confidence: Annotated[Number, _option("confidence")] = 0.95
    by: Columns = []
    cluster: Annotated[Any, AfterValidator(_clusters)] = None
    q_hat: str | dict[str, str] | None = None
    v_hat: str | dict[str, str] | None = None
    clip: Annotated[Number, _option("clip")] | None = None
    reward_range: Annotated[AsWritten, _option("reward_range")] = None
    horizon: Annotated[Count, _option("horizon")] | None = None
    sequential: Annotated[Any, _option("sequential")] = True
    bandit: bool = False
    episodes_from_flags: bool = False
    density: bool = False
    estimated: bool = False
    behavior: AsWritten = None
    batch_rows: Annotated[Count, Field(ge=1)] | None = None
    scratch: Folder | None = None
    scheduler: str | None = None
    cache: bool | str = True
    keep: Annotated[Count, Field(ge=2)] = 30
    report: bool | str = False
    columns: RoleColumns = Field(default_factory=RoleColumns)
    policies: dict[str, Annotated[str, AfterValidator(existing_path)]] = {}
    targets: dict[str, Column] = {}
    always: dict[str, Annotated[AsWritten, _form("always")]] = {}
    chosen: dict[str, Annotated[AsWritten, _form("chosen")]] = {}
    matched: dict[str, Annotated[AsWritten, _form("matched")]] = {}
    probabilities: dict[str, Annotated[AsWritten, _form("probabilities")]] = {}
    scores: dict[str, Annotated[AsWritten, _form("scores")]] = {}
    window: Dates | None = None
    gates: Annotated[list[Gate], BeforeValidator(_as_list)] = []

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
        is_file = isinstance(self.behavior, str) and self.behavior != "estimate"
        return [self.behavior] if is_file else []

    @field_validator("behavior")
    @classmethod
    def _logger(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, str):
            return value if value == "estimate" else existing_path(value, info)
        if not isinstance(value, dict):
            raise ValueError('Give a policy file, "estimate", or a table such as {chosen = "a"}.')
        logger_of(value)
        return value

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

    @field_validator("gates")
    @classmethod
    def _have_policies(cls, gates: list[Gate], info: ValidationInfo) -> list[Gate]:
        if all(table in info.data for table in POLICY_TABLES):
            names = _policy_names(info.data)
            if gates and not names:
                raise ValueError(
                    "A gate needs a policy. Add one, as under [policies] or [targets]."
                )
            for name in filter(None, (gate.policy for gate in gates)):
                require_choice("policy", name, names)
        return gates
