"""The flags that several commands share."""

from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Annotated, Literal, TypeAlias

from cyclopts import Parameter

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


@Parameter(name="*", group="Columns of the log")
@dataclass(frozen=True, kw_only=True)
class LogFlags:
    """Each role defaults to the column of its own name.

    Args:
        episode: Column that identifies an episode; repeat for several.
        bandit: Make every row its own episode.
        step: Integer counter within the episode.
        time: Sortable column that replaces the step.
        state: Column of the state; repeat for several.
        action: Column of the action taken.
        reward: Column of the reward received.
        propensity: Column of the logger's probability of the action.
        log_propensity: Column of the propensity's natural logarithm.
        density: Propensities are densities, and may exceed 1.
        behavior: The logger's policy table, or 'estimate' to count it from the log.
        terminated: Column that is true where an episode ended by itself.
        truncated: Column that is true where an episode was cut off.
        next_state: Column of the state that followed; repeat for several.
        sample_weight: Column of 1 / the chance that the episode was kept.
    """

    episode: list[str] | None = None
    bandit: bool = False
    step: str | None = None
    time: str | None = None
    state: list[str] | None = None
    action: str | None = None
    reward: str | None = None
    propensity: str | None = None
    log_propensity: str | None = None
    density: bool = False
    behavior: str | None = None
    terminated: str | None = None
    truncated: str | None = None
    next_state: list[str] | None = None
    sample_weight: str | None = None

    def scan(self, sources: list[str]) -> "Logs":
        from offpolicy.logs import scan_logs

        return scan_logs(sources, **asdict(self))


DEFAULT_COLUMNS = LogFlags()
