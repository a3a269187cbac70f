"""How far an update moves a value."""

from numbers import Real
from typing import NamedTuple, TypeAlias

from offpolicy.errors import OptionError

Alpha: TypeAlias = float | str | None

SAMPLE_MEAN = "1/n"
_SMALLEST_FIRST = 0.05


class StepSize(NamedTuple):
    """α at a row's N-th update: `constant` if above 0, else delay / (delay + N − 1).

    If `slow`, that is raised to the power ¾, which forgets the first guesses whatever the horizon,
    and multiplied by `first`, but never below 1/N: a mean is the slowest that a row need learn.
    """

    constant: float = 0.0
    delay: float = 1.0
    slow: bool = False
    first: float = 1.0


AVERAGING = StepSize()
BOOTSTRAPPING = StepSize(delay=4.0, slow=True)


def for_traces(decay: float) -> StepSize:
    """The default of TD(λ): traces add up to 1 / (1 − γλ), and must not overshoot together."""
    return BOOTSTRAPPING._replace(first=max(1 - decay, _SMALLEST_FIRST))


def step_size(alpha: Alpha, default: StepSize) -> StepSize:
    """The step size that the option `alpha` asks for."""
    if alpha is None:
        return default
    if isinstance(alpha, str) and alpha.strip().lower() == SAMPLE_MEAN:
        return AVERAGING
    try:
        constant = float(alpha) if isinstance(alpha, str | Real) else 0.0
    except ValueError:
        constant = 0.0
    if not 0 < constant <= 1:
        raise OptionError(f"alpha must be above 0 and at most 1, or '1/n', not {alpha}.")
    return StepSize(constant)
