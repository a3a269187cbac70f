"""The flags that several commands share."""

from dataclasses import asdict, dataclass, make_dataclass
from typing import TYPE_CHECKING, Annotated, Any, Literal, TypeAlias

from cyclopts import Parameter

from offpolicy.roles import LOG_ROLES, Role

if TYPE_CHECKING:
    from offpolicy.logs import Logs

OutputFormat: TypeAlias = Literal["table", "json", "csv"]
Format: TypeAlias = Annotated[OutputFormat, Parameter(help="How to print the result.")]
Sources: TypeAlias = Annotated[list[str], Parameter(help="Files, folders, globs or URLs.")]

Gamma: TypeAlias = Annotated[float, Parameter(help="The discount for each step.")]
Tables: TypeAlias = Annotated[
    list[str] | None, Parameter(help="A policy table, as FILE or NAME=FILE; repeat for several.")
]
Targets: TypeAlias = Annotated[
    list[str] | None,
    Parameter(
        help="A column of a policy's probability of the logged action, as COLUMN or NAME=COLUMN; "
        "repeat for several."
    ),
]


def _role_flag(role: Role) -> object:
    if role.several:
        return Annotated[list[str] | None, Parameter(help=f"{role.help}; repeat for several.")]
    return Annotated[str | None, Parameter(help=f"{role.help}.")]


_ROLE_FLAGS = [(name, _role_flag(role), None) for name, role in LOG_ROLES.items()]


@Parameter(name="*", group="Columns of the log")
@dataclass(frozen=True, kw_only=True)
class LogFlags(make_dataclass("RoleFlags", _ROLE_FLAGS, frozen=True, kw_only=True)):  # type: ignore[misc]
    """Each role defaults to the column of its own name.

    Args:
        bandit: Make every row its own episode.
        density: Propensities are densities, and may exceed 1.
        behavior: The logger's policy table, or 'estimate' to count it from the log.
    """

    bandit: bool = False
    density: bool = False
    behavior: str | None = None

    def scan(self, sources: list[str]) -> "Logs":
        from offpolicy.logs import scan_logs

        return scan_logs(sources, **asdict(self))


DEFAULT_COLUMNS = LogFlags()


def passed_on(flags: dict[str, Any], *own: str) -> dict[str, Any]:
    """A command's flags as options of its Python call, but for those that it handles itself."""
    return {name: flags[name] for name in flags.keys() - {"format", "columns", "logs", *own}}
