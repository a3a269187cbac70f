"""The flags that several commands share."""

from dataclasses import asdict, dataclass, make_dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from cyclopts import Parameter

from offpolicy.errors import OptionError
from offpolicy.roles import LOG_ROLES, Role

if TYPE_CHECKING:
    from offpolicy.logs import Logs

OutputFormat: TypeAlias = Literal["table", "json", "csv"]
Format: TypeAlias = Annotated[OutputFormat, Parameter(help="How to print the result.")]
Sources: TypeAlias = Annotated[
    list[str], Parameter(help="Files, folders, globs or URLs; or a Delta or Iceberg table.")
]

Gamma: TypeAlias = Annotated[
    float | None,
    Parameter(help="The discount for each step; by default 1, or that of a simulated log."),
]


@Parameter(name="*", group="Policies (repeat a flag for several)")
@dataclass(frozen=True, kw_only=True)
class PolicyFlags:
    """The policies of a command.

    Args:
        policy: A policy table, or a file from learn, as [NAME=]FILE.
        target: A column of a policy's probability of the logged action, as [NAME=]COLUMN.
        always: The policy that takes one action everywhere, as [NAME=]ACTION.
        chosen: A column of the actions that a policy takes, as [NAME=]COLUMN.
        matched: A column that is 1 where a policy would take the logged action, as [NAME=]COLUMN.
        probabilities: A policy's probability of an action, as [NAME:]ACTION=COLUMN for each.
            COLUMN may be a number, or rest for what is left. A list column is [NAME:]COLUMN.
        scores: The scores of a policy that takes the highest, written as for --probabilities.
        epsilon: The chance that --chosen or --scores acts at random, as [NAME=]NUMBER.
        temperature: Makes --scores a softmax, as [NAME=]NUMBER.
    """

    policy: list[str] | None = None
    target: list[str] | None = None
    always: list[str] | None = None
    chosen: list[str] | None = None
    matched: list[str] | None = None
    probabilities: list[str] | None = None
    scores: list[str] | None = None
    epsilon: list[str] | None = None
    temperature: list[str] | None = None


NO_POLICIES = PolicyFlags()


def _role_flag(role: Role) -> object:
    if role.several:
        words = f"{role.help}; repeat for several."
        return Annotated[list[str] | None, Parameter(name=role.flag, help=words)]
    return Annotated[str | None, Parameter(name=role.flag, help=f"{role.help}.")]


_ROLE_FLAGS = [(name, _role_flag(role), None) for name, role in LOG_ROLES.items()]


@Parameter(name="*", group="Columns of the log")
@dataclass(frozen=True, kw_only=True)
class LogFlags(make_dataclass("RoleFlags", _ROLE_FLAGS, frozen=True, kw_only=True)):  # type: ignore[misc]
    """By default, each is the column of the flag's own name.

    Args:
        bandit: Make every row its own episode, as in an A/B test.
        density: Actions are continuous, so propensities are densities and may exceed 1.
        behavior: The table of the policy that wrote the log (the logger), or 'estimate' to fit it
            to the log. For several loggers, NAME=FILE for each value of --logger.
        behavior_always: The one action that the logger always took.
        behavior_chosen: A column of the action that the logger takes when it does not explore.
        behavior_probabilities: The logger's probability of each action, as for --probabilities.
        behavior_scores: The logger's score of each action, as for --scores.
        behavior_epsilon: The chance that --behavior-chosen or --behavior-scores acts at random.
        behavior_temperature: Makes --behavior-scores a softmax.
        estimated: The propensities are someone's estimates, and were not logged.
        query: The SELECT that gives the rows, if the log is a postgresql:// or sqlite:/// URI.
        table_version: The Delta version or the Iceberg snapshot to read, in place of the newest.
        where: Keep the episodes that match this SQL, such as "country = 'DE'".
        episodes_from_flags: With no episode column: one ends where terminated or truncated is true.
    """

    bandit: bool = False
    density: bool = False
    behavior: list[str] | None = None
    behavior_always: str | None = None
    behavior_chosen: str | None = None
    behavior_probabilities: list[str] | None = None
    behavior_scores: list[str] | None = None
    behavior_epsilon: float | None = None
    behavior_temperature: float | None = None
    estimated: bool = False
    query: str | None = None
    table_version: int | None = None
    where: str | None = None
    episodes_from_flags: bool = False

    def scan(self, sources: list[str]) -> "Logs":
        from offpolicy.cli.policies import typed_logs
        from offpolicy.logs import LakeTable, Query

        flags, source = asdict(self), list[Any](sources)
        query, version = flags.pop("query"), flags.pop("table_version")
        if (query is not None) + (version is not None) > (len(sources) == 1):
            raise OptionError("Give --query with one database, or --table-version with one table.")
        if query is not None:
            source = [Query(query, sources[0])]
        if version is not None:
            source = [LakeTable(sources[0], version)]
        return typed_logs(source, flags)


DEFAULT_COLUMNS = LogFlags()


def passed_on(flags: dict[str, Any], *own: str) -> dict[str, Any]:
    """A command's flags as options of its Python call, but for those that it handles itself."""
    handled = {"format", "columns", "logs", "policies", *own}
    return {name: flags[name] for name in flags.keys() - handled}


def clusters(columns: list[str] | None, no_cluster: bool) -> list[str] | Literal[False] | None:
    """The option `cluster`, from --cluster and --no-cluster."""
    if no_cluster and columns:
        raise OptionError("Give either --cluster or --no-cluster, not both.")
    return False if no_cluster else columns
