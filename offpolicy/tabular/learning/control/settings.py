"""The settings that the methods of control share."""

from dataclasses import dataclass

from offpolicy.errors import require_unit_interval
from offpolicy.tabular.learning.step_sizes import AVERAGING, Alpha, step_size
from offpolicy.tabular.options import require_count

FIGURES = ("value", "visits", "ess", "probability", "trained_on")


@dataclass(frozen=True)
class Settings:
    """The options of `learn`, checked. None leaves the choice to the method."""

    method: str
    gamma: float | None
    alpha: Alpha
    epsilon: float | None
    final_epsilon: float | None
    passes: int | None
    min_visits: int

    def __post_init__(self) -> None:
        for name in ("gamma", "epsilon", "final_epsilon"):
            if (value := getattr(self, name)) is not None:
                require_unit_interval(name, value)
        step_size(self.alpha, AVERAGING)
        require_count("min_visits", self.min_visits)
        if self.passes is not None:
            require_count("passes", self.passes)

    @property
    def discount(self) -> float:
        """γ where there is no model to have its own."""
        return 1.0 if self.gamma is None else float(self.gamma)
