import io
import itertools

import matplotlib
import numpy as np
import polars as pl
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure

import offpolicy as op
from tests.report import cases
from tests.report.cases import coin_log, evaluated, leaning

pytestmark = pytest.mark.filterwarnings("ignore:Glyph", "error:constrained_layout")


def result(name):
    return evaluated(name)[0]


def points(axes):
    """The place of each row's marker, by the row's label."""
    names = [text.get_text() for text in axes.get_yticklabels()]
    marked = (line.get_xydata() for line in axes.lines if line.get_marker() == "o")
    return {names[int(y)]: x for x, y in itertools.chain(*marked)}


def shares(axes):
    """By weight, the share of the episodes and of the weight."""
    units, weight = (patch.get_data() for patch in axes.patches)
    middles = 10 ** ((units.edges[1:] + units.edges[:-1]) / 2)
    return np.column_stack([middles, units.values, weight.values])[units.values > 0]


def cells(axes):
    return np.ma.filled(axes.images[0].get_array(), np.nan)


def curve(*errors):
    return pl.DataFrame({"episodes": range(1, len(errors) + 1), "rmse": errors})


FIGURES = {
    **{name: lambda name=name: result(name).plot() for name in cases.NAMES},
    "estimators": lambda: op.plot.estimates(result("one"), every_estimator=True),
    "values by segment": lambda: op.plot.segments(result("segments"), "value"),
    "ess": lambda: op.plot.ess_by_step(result("few segments")),
    "weights": lambda: op.plot.weights(*evaluated("ten")[1:]),
    "history": lambda: op.plot.history(cases.history("ten")),
    "histories": lambda: op.plot.history(cases.history("hostile", 90)),
    "curves": lambda: op.plot.learning_curve({"$a^$": curve(2.0, 1.0), "_b": curve(1.0)}),
    "value map": lambda: op.solve("blackjack").plot(),
    "policy map": lambda: op.plot.policy_map(op.solve("blackjack")),
}


@pytest.mark.parametrize("name", FIGURES)
def test_titles_labels_and_legends_fit_and_stay_apart(name):
    figure = FIGURES[name]()
    FigureCanvasAgg(figure).draw()
    parts = [
        part
        for axes in figure.axes
        for part in (
            axes._left_title,
            axes.xaxis.label,
            axes.yaxis.label,
            axes.get_legend(),
            axes.patch,
        )
    ]
    boxes = [
        part.get_window_extent().padded(-1)
        for part in parts
        if part and part.get_window_extent().width > 2
    ]
    assert all(figure.bbox.count_contains(box.corners()) == 4 for box in boxes)
    assert not any(one.overlaps(other) for one, other in itertools.combinations(boxes, 2))


def test_lifts_and_values_lie_at_the_truth():
    lifts, values = (
        points(plot(result("ten")).axes[0]) for plot in (op.plot.lifts, op.plot.estimates)
    )
    for p in (0.0, 0.4, 0.75):
        assert lifts[f"lean {p}"] == pytest.approx(p - 0.5, abs=0.05)
        assert values[f"lean {p}"] == pytest.approx(5 + p, abs=0.08)


def test_a_table_serves_as_well_as_its_result():
    by_result, by_table = (
        op.plot.segments(s) for s in (result("few segments"), result("few segments").comparisons)
    )
    assert [points(axes) for axes in by_result.axes] == [points(axes) for axes in by_table.axes]
    assert set(points(by_table.axes[0])) == {"dry", "rain"}


@pytest.mark.parametrize("plot", ["lifts", "estimates"])
def test_an_insufficient_estimate_is_not_drawn(plot):
    (axes,) = getattr(op.plot, plot)(result("insufficient")).axes
    assert "planner" not in points(axes)
    assert [text.get_text() for text in axes.texts] == ["too little evidence"]


def test_an_insufficient_run_breaks_the_history():
    (axes,) = op.plot.history(cases.history("one").reverse()).axes
    lines = [line.get_ydata() for line in axes.lines if line.get_linestyle() == "-"]
    assert [np.flatnonzero(np.isnan(line)).tolist() for line in lines] == [[3], [3]]
    assert axes.get_ylim()[1] < 0


def test_weights_are_those_of_whole_episodes_in_any_batches():
    actions = [1, 1, 1, 0, 0, 1, 0, 0] * 50
    log = pl.DataFrame({"episode": np.arange(400) // 2, "action": actions, "propensity": 0.5})
    (axes,) = op.plot.weights(op.scan_logs(log, batch_rows=64), leaning(0.8)).axes
    expected = [[0.16, 0.25, 0.04], [0.64, 0.5, 0.32], [2.56, 0.25, 0.64]]
    assert shares(axes)[:, 1:] == pytest.approx(np.array(expected)[:, 1:])
    assert shares(axes)[:, 0] == pytest.approx(np.array(expected)[:, 0], rel=0.1)


def test_weights_count_dropped_episodes_and_name_the_zeros():
    log = pl.DataFrame({"action": [0, 1], "propensity": 0.5, "sample_weight": [3.0, 1.0]})
    (axes,) = op.plot.weights(op.scan_logs(log, bandit=True), leaning(1.0)).axes
    assert shares(axes)[0, 1:] == pytest.approx([0.25, 1.0])
    assert "75% have 0" in axes.get_xlabel()


def test_weights_beyond_floats_and_all_zero():
    huge = pl.LazyFrame({"log_weight": [-5000.0, 0.0, 5000.0]})
    figure = op.plot.weights(huge)
    figure.savefig(io.BytesIO())
    assert figure.axes[0].patches[1].get_data().values[-1] == 1
    (axes,) = op.plot.weights(op.annotate(coin_log(), pl.lit(0.0))).axes
    assert axes.texts[0].get_text() == "Every step has weight 0"


def test_the_value_map_is_the_textbooks():
    (axes, _) = op.solve("gridworld", policy="uniform").plot(shape=(4, 4)).axes
    assert cells(axes)[:2] == pytest.approx(np.array([[0, -14, -20, -22], [-14, -18, -20, -20]]))
    assert axes.yaxis_inverted()


def test_the_policy_map_is_the_textbooks():
    soft = op.policies.epsilon_greedy(op.solve("blackjack"), 0.2)
    hard_hands, _ = op.plot.policy_map(soft.reverse()).axes
    assert (12 + cells(hard_hands).argmax(axis=0)).tolist() == [
        17,
        13,
        13,
        12,
        12,
        12,
        17,
        17,
        17,
        17,
    ]
    assert [text.get_text() for text in hard_hands.get_legend().texts] == ["hit", "stick"]


def test_ties_show_every_arrow():
    (axes,) = op.plot.policy_map(op.policies.greedy(op.solve("gridworld")), shape=(4, 4)).axes
    arrows = {text.get_position(): text.get_text() for text in axes.texts}
    assert (arrows[1, 0], arrows[3, 0], (0, 0) in arrows) == ("←", "←↓", False)


def test_a_map_of_text_keys_with_gaps():
    table = pl.DataFrame({"a": ["y", "x", None], "b": [1, 2, 2], "value": [1.0, None, 3.0]})
    figure = op.plot.value_map(table.with_columns(pl.col("a").cast(pl.Categorical)))
    np.testing.assert_equal(cells(figure.axes[0]), [[np.nan, np.nan], [1, np.nan], [np.nan, 3]])
    assert op.plot.value_map(table, surface=True)._repr_png_()[0].startswith(b"\x89PNG")


def test_a_learning_curve_is_the_mean_of_its_runs():
    (axes,) = op.plot.learning_curve(pl.concat([curve(4.0, 2.0), curve(2.0, 0.0)])).axes
    assert axes.lines[0].get_xydata().tolist() == [[1, 3], [2, 1]]


def test_what_was_learned_plots_as_it_is():
    log = op.simulate("blackjack", episodes=3000, seed=1)
    learned = op.learn(op.scan_logs(log, state=["player", "dealer", "usable_ace"]), method="mc")
    assert [axes.get_ylabel() for axes in learned.plot().axes] == ["player", "player"]
    played = op.learn(model="gridworld", method="q-learning", episodes=200, seed=1)
    assert played.plot().axes[0].get_ylabel() == "Mean return"


def test_plots_draw_on_given_axes_and_change_no_settings():
    before, figure = matplotlib.rcParams["svg.fonttype"], Figure()
    assert op.plot.segments(result("few segments"), ax=figure.subplots(1, 2)) is figure
    assert all(points(axes) for axes in figure.axes)
    op.render_report(result("one"))
    assert matplotlib.rcParams["svg.fonttype"] == before != "none"


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        (lambda: op.plot.lifts(result("logger")), "nothing to plot"),
        (lambda: op.plot.segments(result("one")), "no segments"),
        (lambda: op.plot.weights(result("one")), "come from the log"),
        (lambda: op.plot.value_map(result("one")), "table 'values'"),
        (lambda: op.plot.estimates(result("one").diagnostics), "lacks 'estimator'"),
        (lambda: op.solve("gridworld").plot(), "shape="),
        (lambda: op.solve("gridworld").plot(shape=(3, 3)), "cells 0 to 8"),
        (lambda: op.solve("blackjack").plot(state=["player", "dealer"]), "one cell"),
        (lambda: op.plot.value_map(op.solve("blackjack").action_values), "values of actions"),
        (lambda: op.plot.history(cases.history("segments", 2)), "200 panels"),
        (lambda: op.plot.segments(result("few segments"), ax=Figure().subplots()), "2 panels"),
    ],
)
def test_mistakes_name_their_cause(mistake, cause):
    with pytest.raises(op.OptionError, match=cause):
        mistake()


STREAMS = op.simulate("jacks-car-rental", episodes=3, max_steps=200, gamma=1, seed=0)
LISTS = coin_log(600).with_columns(episode=pl.col("episode") // 3, step=pl.col("episode") % 3)


@pytest.mark.parametrize(
    ("logs", "options", "measure", "unit"),
    [
        (op.scan_logs(LISTS), {}, "per episode", "episode"),
        (op.scan_logs(LISTS, bandit=True), {}, "per row", "row"),
        (op.scan_logs(LISTS), {"slate": "cascade"}, "per list", "list"),
        (
            op.scan_logs(STREAMS),
            {"objective": "average", "assume": "markov"},
            "per step",
            "episode",
        ),
    ],
)
def test_axes_and_the_report_speak_in_the_unit_of_the_question(logs, options, measure, unit):
    policies = {"new": pl.col("propensity")}
    found = op.evaluate(logs, policies, metrics={"r": pl.col("reward") + 2.5}, **options)
    assert op.plot.estimates(found).axes[0].get_xlabel() == f"Value {measure}"
    assert op.plot.lifts(found).axes[0].get_xlabel() == f"Lift {measure} over the logged policy"
    if found.ess_by_step.height:
        assert op.plot.ess_by_step(found).axes[0].get_ylabel() == f"Effective {unit}s"
    page = op.render_report(found, logs=logs, policies=policies)
    assert measure in page
    assert ("episode" in page.lower()) == (unit == "episode")
