"""A model that version 0.1.0 saved. The file is never written again."""

from pathlib import Path

from pytest import approx

import offpolicy as op

SAVED = Path(__file__).parents[2] / "released" / "model" / "machine.parquet"


def test_it_opens_whole():
    model = op.Model(SAVED)
    assert (model.gamma, model.state, model.action) == (0.9, ("wear", "age"), "choice")
    assert model.start.rows() == [("fresh", 1, 0.75), ("worn", 2, 0.25)]
    assert set(model.table.rows()) == {
        ("fresh", 1, "run", "fresh", 1, 0.7, 10),
        ("fresh", 1, "run", "worn", 2, 0.3, 10),
        ("worn", 2, "fix", "fresh", 1, 1, -5),
        ("worn", 2, "run", "scrap", 3, 0.5, 4),
        ("worn", 2, "run", None, None, 0.5, 2),
    }


def test_it_solves():
    """With repairs, F = 10 + 0.9 (0.7 F + 0.3 W) and W = −5 + 0.9 F."""
    fresh = (10 - 0.27 * 5) / (1 - 0.63 - 0.27 * 0.9)
    best = op.solve(SAVED)
    assert best.start_value == approx(0.75 * fresh + 0.25 * (0.9 * fresh - 5))
    assert best.policy["choice"].to_list() == ["run", "fix"]
