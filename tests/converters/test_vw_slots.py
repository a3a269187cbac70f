"""Conditional bandits and slates, in both of Vowpal Wabbit's formats."""

import itertools

import polars as pl
import pytest

import offpolicy as op

CCB = """
ccb shared | new
ccb action | a
ccb action | b
ccb action | c
ccb action | d
ccb slot 1:-1:0.4,0:0.2,2:0.2,3:0.2 | top
ccb slot 0,1,3 3:0:0.5 |
ccb slot 0:0.5:0.25 'tag|

ccb shared | unseen
ccb action | a
ccb slot |

ccb shared | half
ccb action | a
ccb action | b
ccb slot 0:0:0.5 |
ccb slot |

ccb shared | old
ccb action | a
ccb slot 0:-2:1 |
"""
SLATES = """slates shared -0.8 | new
slates action 0 | a
slates action 0 | b
slates action 0 | c
slates action 1 | d
slates action 1 | e
slates slot 1:0.8,0:0.1,2:0.1 | top
slates slot  0:0.6 |

slates shared | unseen
slates action 0 | a
slates slot |
"""
COLUMNS = ["episode", "step", "action", "reward", "propensity", "n_actions"]
CCB_ROWS = [
    (0, 0, 2, 1, 0.4, 4),
    (0, 1, 4, 0, 0.5, 2),
    (0, 2, 1, -0.5, 0.25, 2),
    (1, 0, 1, 2, 1, 1),
]


def slot(actions, chances, cost=None, **more):
    return {"_a": actions, "_p": chances, **({} if cost is None else {"_label_cost": cost}), **more}


def test_text(convert, any_batch_size):
    log, result = convert(CCB, "vw")
    assert log[COLUMNS].rows() == CCB_ROWS
    assert log["state"].to_list() == ["new", "new", "new", "old"]
    assert result.counts["events"].to_list() == [4, 1, 1]
    assert (result.episodes, "--slate cascade" in result.summary()) == (2, True)
    log, result = convert(SLATES, "vw")
    assert log[COLUMNS].rows() == [(0, 0, 2, 0.8, 0.8, 3), (0, 1, 1, 0, 0.6, 2)]
    assert (result.left_out, "--slate additive" in result.summary()) == (1, True)


def test_dsjson(convert, any_batch_size):
    first = [slot([1, 0, 2, 3], [0.4, 0.2, 0.2, 0.2], -1), slot([3, 0], [0.5, 0.5], 0)]
    events = [
        {"_outcomes": [*first, slot([0, 2], [0.25, 0.75], 0.5)], "pdrop": 0.5},
        {"_outcomes": [slot(0, 0.5, 0), slot(1, 1)]},
        {"_outcomes": first, "_skipLearn": True},
        {"_outcomes": [slot(0, 1, -2)], "c": {"_multi": [{"_a": "text"}]}},
    ]
    log, result = convert(events, "dsjson")
    assert log[COLUMNS].rows() == CCB_ROWS
    assert (log["sample_weight"].to_list(), result.left_out) == ([2, 2, 2, 1], 2)
    slots = [slot([1, 0, 2], [0.8, 0.1, 0.1]), slot(0, 0.6)]
    log, result = convert(
        [{"_outcomes": slots}, {"_outcomes": slots, "_label_cost": -0.8}], "dsjson"
    )
    assert log[COLUMNS].rows() == [(0, 0, 2, 0.8, 0.8, 3), (0, 1, 1, 0, 0.6, None)]
    assert (result.left_out, "--slate additive" in result.summary()) == (1, True)


def test_an_apprentices_slots_have_no_propensities(convert):
    log, _ = convert([{"_outcomes": [slot(0, 0.5, -1, _original_label_cost=-3)]}], "dsjson")
    assert (log["reward"].to_list(), "propensity" in log) == ([3], False)


@pytest.mark.parametrize("slate", ["cascade", "additive"])
def test_the_advice_gives_the_true_value(slate, convert):
    """Every list is logged as often as its probability says, so the estimate is exact."""
    worth, events = [1.0, 2.0, 4.0], []
    if slate == "cascade":
        for top, below in itertools.permutations(range(3), 2):
            slots = [slot(top, 1 / 3, -worth[top]), slot(below, 1 / 2, -worth[below] / worth[top])]
            events.append({"_outcomes": slots})
    else:
        for top, below in itertools.product(range(3), repeat=2):
            cost = -worth[top] - worth[below] / 4
            events.append(
                {"_outcomes": [slot(top, 1 / 3), slot(below, 1 / 3)], "_label_cost": cost}
            )
    _, result = convert(events * 50, "dsjson")
    third_then_second = (pl.col("action") == 3 - pl.col("step")).cast(pl.Float64)
    found = op.evaluate(result.out, third_then_second, slate=slate).estimates
    assert found.filter("headline", policy="target")["value"].item() == pytest.approx(4 + 2 / 4)


@pytest.mark.parametrize(
    ("kind", "source", "words"),
    [
        ("vw", CCB + "\n" + SLATES, "line 31: a slates event follows ccb events"),
        ("vw", CCB + "\n1:0:0.5 | a\n", "line 25: this is no ccb or slates line"),
        ("vw", "1:0:0.5 | a\n" + CCB, "no contextual bandit line"),
        ("vw", CCB.replace("\n\n", "\n"), "begin with its one shared line"),
        ("vw", CCB.replace("0:-2:1", "0:1"), "malformed"),
        ("vw", CCB.replace("0:-2:1", "0:-2:0"), "the probability"),
        ("vw", SLATES.replace("-0.8", "much"), "the cost"),
        ("vw", CCB.rpartition("ccb slot")[0], "has no slot"),
        ("vw", CCB + "ccb action | b\n", "an action follows a slot"),
        (
            "dsjson",
            [
                {"_outcomes": [slot(0, 1, 0)]},
                {"_label_cost": 0, "_label_Action": 1, "_label_probability": 1},
            ],
            "Convert each kind by itself",
        ),
    ],
)
def test_mistakes_are_told(kind, source, words, convert):
    with pytest.raises(op.LogError, match=words):
        convert(source, kind)
