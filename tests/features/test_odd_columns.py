"""Sample weights on any scale, and lists and amounts as other programs write them."""

import polars as pl
import pytest

import offpolicy as op
from tests.features.logs import RULE, customers, figures, scan

LOG = customers(600, lean=0.5)


@pytest.mark.parametrize("scale", [0.001, 1000.0])
def test_the_scale_of_sample_weights_changes_nothing(scale):
    rows = LOG.drop("propensity").with_columns(pl.col("x", "y").round(0), w=pl.lit(scale))
    plain, weighed = (
        op.evaluate(scan(rows, behavior="estimate", **options), RULE)
        for options in ({}, {"sample_weight": "w"})
    )
    assert figures(weighed) == pytest.approx(figures(plain), rel=1e-4)
    assert weighed.models[:, -1].to_numpy() == pytest.approx(plain.models[:, -1].to_numpy())


PAIRS = LOG.select("x", "y").to_numpy().round(4)
LISTS = [*PAIRS[:-2].tolist(), [1.0, None], None]


def with_pairs(values, **options):
    return scan(LOG.with_columns(pair=pl.Series(values)), features="pair", **options)


@pytest.mark.parametrize(
    "texts",
    [
        [*map(str, PAIRS[:-2]), "[1. nan]", None],
        [*map(str, LISTS[:-2]), "[1.0, nan]", None],
        [*map(str, LISTS[:-1]), "NA"],
    ],
)
def test_lists_in_text_are_read_as_the_lists_are(texts):
    read, given = (op.evaluate(with_pairs(each), RULE) for each in (texts, LISTS))
    assert figures(read) == pytest.approx(figures(given))


@pytest.mark.parametrize("form", ["({}, {})", "{{{},{}}}", "{}|{}", "[{} ... {}]"])
def test_lists_that_cannot_be_read_are_refused(form):
    with pytest.raises(op.LogError, match="holds lists of numbers"):
        op.evaluate(with_pairs([form.format(*pair) for pair in PAIRS]), RULE)


def test_a_policy_serves_rows_whose_lists_are_all_missing():
    policy = op.learn(with_pairs(LISTS, propensity=1 / 3)).policy
    among_others = policy.scores(pl.DataFrame({"pair": [None, [1.0, 2.0]]})).row(0)
    for dtype in (pl.Null, pl.String):
        alone = policy.scores(pl.DataFrame({"pair": pl.Series([None], dtype=dtype)}))
        assert alone.row(0) == pytest.approx(among_others)
    as_text, as_list = (policy.scores(pl.DataFrame({"pair": [x]})) for x in ("[1, 2]", [1.0, 2.0]))
    assert as_text.row(0) == pytest.approx(as_list.row(0))


def test_a_batch_may_hold_only_missing_lists():
    read, given = (
        op.evaluate(with_pairs(each, batch_rows=200), RULE)
        for each in (["NA"] * 200 + [*map(str, PAIRS[200:])], [None] * 200 + PAIRS[200:].tolist())
    )
    assert read.headlines["value"].to_numpy() == pytest.approx(given.headlines["value"], abs=0.05)
    with pytest.raises(op.LogError, match="other text in others"):
        op.evaluate(with_pairs(["error", *map(str, PAIRS[1:])], batch_rows=200), RULE)


@pytest.mark.parametrize("form", ["{}.{} kg", "USD {}.{}", "{}:{}:00", "{} 0{}", "20{}/1/{}"])
def test_amounts_that_would_be_lost_as_labels_are_refused(form):
    texts = [form.format(10 + row // 20, 10 + row % 20) for row in range(len(LOG))]
    with pytest.raises(op.LogError, match="holds amounts or dates"):
        op.evaluate(with_pairs(texts), RULE)


def test_ids_are_not_taken_for_amounts_or_lists():
    forms = "{}ab", "sku {}", "e{}.9", "a1-{}"
    texts = [forms[row % 4].format(row) for row in range(len(LOG))]
    assert op.evaluate(with_pairs(texts), RULE).headlines["lower"].is_not_null().all()
