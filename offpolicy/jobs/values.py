"""The kinds of value in a job file, each with its check."""

from datetime import UTC, date, datetime, time
from typing import Annotated, Any, TypeAlias

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    ValidationInfo,
)

from offpolicy.evaluation.options import Options
from offpolicy.jobs.forms import column_of, is_sql, logger_of, spelled, target_of
from offpolicy.jobs.paths import (
    existing_path,
    local_folder,
)
from offpolicy.logs.sql import sql_condition
from offpolicy.roles import CONSTANT_ROLES, Role


def as_list(value: object) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _no_flag(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("Give a number, not true or false.")
    return value


def as_moment(value: object) -> datetime:
    if isinstance(value, str):
        try:
            value = datetime.fromisoformat(value)
        except ValueError:
            value = None
    if not isinstance(value, date) or value.year < 1000:
        raise ValueError("Give a date such as 2025-01-31, or a time such as 2025-01-31T06:00:00Z.")
    moment = value if isinstance(value, datetime) else datetime.combine(value, time())
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def as_option(name: str) -> AfterValidator:
    """Holds a value to the rule that `evaluate` has for its option."""

    def checked(value: Any) -> Any:
        Options.of(**{name: value})
        return value

    return AfterValidator(checked)


def as_policy(kind: str) -> AfterValidator:
    """Holds an entry to the rules of its kind of policy."""

    def checked(entry: Any) -> Any:
        target_of(kind, entry)
        return entry

    return AfterValidator(checked)


def _column(value: object) -> object:
    if not (is_sql(value) or isinstance(value, str)):
        raise ValueError("""Give a column's name, or an expression such as {sql = "a - b"}.""")
    column_of(value, "sql")
    return value


def as_clusters(value: object) -> object:
    if value is True:
        raise ValueError("Give a column's name, a list of them, or false for independent episodes.")
    return value if value is False else list(map(_column, as_list(value))) or None


def _column_or_number(value: object) -> object:
    if not isinstance(value, str | int | float | dict) or isinstance(value, bool):
        raise ValueError("Give a column's name, or a number if it is the same in every row.")
    return _column(value) if isinstance(value, dict) else value


def _logger(value: object, info: ValidationInfo) -> object:
    if value == "estimate" and info.field_name == "behavior":
        return value
    if isinstance(value, str):
        return existing_path(value, info)
    if not isinstance(value, dict):
        raise ValueError('Give a policy file, "estimate", or a table such as {chosen = "a"}.')
    logger_of(value)
    return value


def by_name(value: object) -> object:
    """Columns' names alone stand for a table in which each has its own name."""
    names = as_list(value)
    return {name: name for name in names} if all(isinstance(n, str) for n in names) else value


def as_condition(text: str) -> str:
    sql_condition(text)
    return text


def role_key(name: str, role: Role) -> object:
    if name in CONSTANT_ROLES:
        return Annotated[AsWritten, AfterValidator(_column_or_number)]
    return Columns | None if role.several else Column


AsWritten: TypeAlias = Annotated[Any, PlainSerializer(spelled, when_used="json")]
Column: TypeAlias = Annotated[Any, AfterValidator(_column)]
Columns: TypeAlias = Annotated[list[Column], BeforeValidator(as_list)]
Logger: TypeAlias = Annotated[AsWritten, AfterValidator(_logger)]
Number: TypeAlias = Annotated[float, BeforeValidator(_no_flag), Field(allow_inf_nan=False)]
Count: TypeAlias = Annotated[int, BeforeValidator(_no_flag)]
Moment: TypeAlias = Annotated[datetime, BeforeValidator(as_moment)]
Folder: TypeAlias = Annotated[str, AfterValidator(local_folder)]
KnownEstimator: TypeAlias = Annotated[str, as_option("estimators")]
