"""What an audit is."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal

from offpolicy.arrays import Flags
from offpolicy.audits.strata import Clock
from offpolicy.logs.hints import Hints
from offpolicy.policy.weighting import Weighting
from offpolicy.sums.statistic import Case, Statistic, Sums


@dataclass(frozen=True, eq=False)
class Setting:
    """What audits know of a question besides its sums.

    Attributes:
        horizon: The number of steps that the question is about, if it was stated.
        has_end_flags: Whether the log says which episodes were cut off.
        has_sample_weights: Whether the log has them.
        clocks: If the propensities are estimated, what tells earlier rows from later ones.
        slate: The click model, if episodes are lists.
        features: Their labels, if there are logged propensities and actions to test them by.
        clusters: The names of the columns that tie episodes together.
    """

    weighting: Weighting
    hints: Hints
    density: bool
    horizon: int | None
    has_end_flags: bool
    has_sample_weights: bool
    clocks: tuple[Clock, ...] = ()
    slate: str | None = None
    features: tuple[str, ...] = ()
    clusters: tuple[str, ...] = ()


@dataclass(frozen=True, eq=False)
class Objection:
    """Evidence against the answer for a policy.

    Attributes:
        rule: Its name in the problems of `check`, and `column` the column that it is about.
        message: The cause and the way out.
        kind: Whether the input is `wrong`, is `ambiguous` and must be refused, or is sound but
            does not `suit` the question.
        where: The segments that it applies to.
    """

    rule: str
    column: str | None
    message: str
    kind: Literal["wrong", "ambiguous", "suit"] = "wrong"
    where: Flags | bool = True


@dataclass(frozen=True)
class Audit:
    """The sums that a test needs from the first pass, and what it makes of them."""

    statistics: Callable[[Setting, Case], list[Statistic[Any]]]
    objections: Callable[[Sums, Setting, Case], Iterator[Objection]]
