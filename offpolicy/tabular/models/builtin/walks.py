"""Small walks on grids and lines. Cells are numbered row by row from the top left."""

import polars as pl

from offpolicy.tabular.models.builtin.definition import Definition, choosing, frame

_MOVES = {"up": (-1, 0), "down": (1, 0), "left": (0, -1), "right": (0, 1)}


def gridworld() -> Definition:
    """Example 4.1: a 4×4 grid with two terminal corners, at a cost of 1 for each move."""
    cells = range(1, 15)
    rows = [(cell, move, _moved(cell, move, 4, 4), 1.0, -1.0) for cell in cells for move in _MOVES]
    top_left = choosing({cell: "left" if cell < 4 else "up" for cell in cells})
    return Definition(frame(rows), 1.0, None, {"top-left": top_left})


def cliff_walking() -> Definition:
    """Example 6.6: a 4×12 grid, on which a fall off the cliff costs 100 and leads to the start."""
    start, goal = 36, 47
    cells = range(start + 1)
    rows = []
    for cell in cells:
        for move in _MOVES:
            target = _moved(cell, move, 4, 12)
            falls = start < target < goal
            rows.append((cell, move, start if falls else target, 1.0, -100.0 if falls else -1.0))

    def along(row: int) -> pl.DataFrame:
        return choosing(
            {
                cell: "down" if cell % 12 == 11 else "up" if cell // 12 > row else "right"
                for cell in cells
            }
        )

    policies = {"edge": along(2), "safe": along(0)}
    return Definition(frame(rows), 1.0, pl.DataFrame({"state": [start]}), policies)


def random_walk() -> Definition:
    """Example 6.2: states A to E in a line. Leaving by the right end pays 1."""
    line = [None, *"ABCDE", None]
    rows = [
        (line[place], move, line[place + shift], 1.0, float(place + shift == 6))
        for place in range(1, 6)
        for move, shift in (("left", -1), ("right", 1))
    ]
    right = choosing(dict.fromkeys("ABCDE", "right"))
    return Definition(frame(rows), 1.0, pl.DataFrame({"state": ["C"]}), {"right": right})


def infinite_variance() -> Definition:
    """Example 5.5: one state, in which ordinary importance sampling has infinite variance."""
    rows = [
        ("s", "left", "s", 0.9, 0.0),
        ("s", "left", None, 0.1, 1.0),
        ("s", "right", None, 1.0, 0.0),
    ]
    return Definition(frame(rows), 1.0, None, {"left": choosing({"s": "left"})})


def _moved(cell: int, move: str, height: int, width: int) -> int:
    (row, column), (down, right) = divmod(cell, width), _MOVES[move]
    return min(max(row + down, 0), height - 1) * width + min(max(column + right, 0), width - 1)
