"""What `solve` returns."""

from dataclasses import dataclass

import polars as pl

from offpolicy.errors import counted
from offpolicy.report.plotted import Plotted
from offpolicy.tabular.models.model import terminal_note
from offpolicy.tabular.planning.policy_iteration import TIE

# The number of steps over which the residual of a linear solve is taken to add up, at most.
_LONG_EPISODE = 1000


@dataclass(frozen=True, repr=False)
class Solution(Plotted):
    """The values of a policy, or of the best one.

    Attributes:
        values: V, for each state. It is null where the method or the policy did not reach.
        action_values: Q, for each state and action.
        policy: The policy that was found or given. The best one for a horizon has a `step`.
        terminal_states: The labelled states that have no actions.
        trace: The largest change in value, and the changes of action, at each iteration.
        start_value: The expected return of an episode, or the long-run reward per step.
        optimal: Whether the best policy was sought.
        converged: False only if a number of sweeps was asked for, which promises no accuracy.
        residual: The largest |TV − V| of the returned values.
        objective: 'return' or 'average'. With the average, the tables of values have a `gain`.
    """

    values: pl.DataFrame
    action_values: pl.DataFrame
    policy: pl.DataFrame
    terminal_states: pl.DataFrame
    trace: pl.DataFrame
    start_value: float
    gamma: float
    horizon: int | None
    method: str
    optimal: bool
    converged: bool
    iterations: int
    residual: float
    objective: str = "return"

    @property
    def accuracy(self) -> float:
        """How far a value may lie from the exact one: residual / (1 − γ), plus rounding.

        That bound is far too wide for a linear solve, which gives all values at γ = 1. After a
        number of steps or sweeps, the values are those that were asked for.
        """
        rounding = TIE * float(self.values.select(pl.col("value").abs().max()).item() or 0)
        if self.horizon or not self.converged:
            return rounding
        if self.gamma == 1 or self.method == "policy-iteration":
            return rounding + self.residual / max(1 - self.gamma, 1 / _LONG_EPISODE)
        return rounding + self.residual / (1 - self.gamma)

    def summary(self) -> str:
        whose = "The best policy" if self.optimal else "The policy"
        span = f" over {counted(self.horizon, 'step')}" if self.horizon else ""
        answer = f"{whose} is worth {self.start_value:.6g} from the start{span}"
        if not self.converged:
            answer = (
                f"Stopped as asked, not at convergence: the start value is {self.start_value:.6g}"
            )
        answer = f"{answer}, with gamma = {self.gamma:g}."
        if self.objective == "average":
            answer = f"{whose} earns {self.start_value:.6g} per step in the long run."
        lines = [
            answer,
            f"Method {self.method}: {counted(self.iterations, 'iteration')}, "
            f"residual {self.residual:.2g}.",
            *terminal_note(self.terminal_states),
        ]
        if unknown := self.values["value"].null_count():
            lines.append(f"No value for {counted(unknown, 'state')} that episodes never reach.")
        return "\n".join(lines)

    def shown(self) -> dict[str, pl.DataFrame]:
        return {"values": self.values} | ({"policy": self.policy} if self.optimal else {})
