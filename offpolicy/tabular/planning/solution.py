"""What `solve` returns."""

from dataclasses import dataclass

import polars as pl

from offpolicy.errors import counted
from offpolicy.result import Result
from offpolicy.tabular.models.model import terminal_note


@dataclass(frozen=True, repr=False)
class Solution(Result):
    """The values of a policy, or of the best one.

    Attributes:
        values: V, for each state. It is null where the method or the policy did not reach.
        action_values: Q, for each state and action.
        policy: The policy that was found or given. The best one for a horizon has a `step`.
        terminal_states: The labelled states that have no actions.
        trace: The largest change in value, and the changes of action, at each iteration.
        start_value: The expected return of an episode.
        optimal: Whether the best policy was sought.
        converged: False only if a number of sweeps was asked for, which promises no accuracy.
        residual: The largest |TV − V| of the returned values.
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

    def summary(self) -> str:
        whose = "The best policy" if self.optimal else "The policy"
        span = f" over {counted(self.horizon, 'step')}" if self.horizon else ""
        answer = f"{whose} is worth {self.start_value:.6g} from the start{span}"
        if not self.converged:
            answer = (
                f"Stopped as asked, not at convergence: the start value is {self.start_value:.6g}"
            )
        lines = [
            f"{answer}, with gamma = {self.gamma:g}.",
            f"Method {self.method}: {counted(self.iterations, 'iteration')}, "
            f"residual {self.residual:.2g}.",
            *terminal_note(self.terminal_states),
        ]
        if unknown := self.values["value"].null_count():
            lines.append(f"No value for {counted(unknown, 'state')} that episodes never reach.")
        return "\n".join(lines)

    def shown(self) -> dict[str, pl.DataFrame]:
        return {"values": self.values} | ({"policy": self.policy} if self.optimal else {})
