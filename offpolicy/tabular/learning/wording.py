"""The sentences that `values` and `learn` share."""

from offpolicy.errors import counted
from offpolicy.tabular.experience.reading import Tally

FEW = 30
"""Fewer effective visits than this are little data."""


def basis(method: str, episodes: int, steps: int, gamma: float) -> str:
    """What a table rests on."""
    return (
        f"by {method}, from {counted(episodes, 'episode')} and {counted(steps, 'step')}, "
        f"with gamma = {gamma:g}"
    )


def little_data(rows: int, noun: str, few: int, *, weighted: bool, of: str = "") -> list[str]:
    """How many rows rest on few visits, if any do."""
    visits = ("effective visits" if weighted else "visits") + (f" of {of}" if of else "")
    return [f"Little data for {counted(rows, noun)}: fewer than {few:,} {visits}."] * (rows > 0)


def bootstrapping(tally: Tally, gamma: float) -> list[str]:
    """What was assumed beyond the cuts, if there were any."""
    if not tally.truncated:
        return []
    notes = [f"Bootstrapped past {counted(tally.truncated, 'truncated episode')}."]
    if tally.unexplored and gamma > 0:
        notes.append(
            f"The log reaches {counted(tally.unexplored, 'state')} that it shows no way on from. "
            "Values that lead there rest partly on a guess."
        )
    if tally.truncated == tally.episodes and gamma == 1:
        notes.append("No episode ends, so the values may be unbounded: give a lower gamma.")
    return notes
