import json

import pytest

import offpolicy as op
from tests.converters.test_convert import event

CHECKPOINT = '[{"partition": 0, "offset": 7}]\n'


def line(**changes):
    return json.dumps(event(**changes)) + "\n"


def test_apprentice_mode_gives_the_outcome_and_no_propensity(convert, any_batch_size):
    events = [event(_original_label_cost=-1)] * 3 + [event(_label_cost=0, _original_label_cost=-3)]
    log, result = convert(events, "dsjson")
    assert log["reward"].to_list() == [1, 1, 1, 3]
    assert "propensity" not in log.columns
    assert "apprentice" in result.summary()
    assert op.evaluate(result.out).headlines["value"][0] == pytest.approx(1.5)


def test_online_mode_keeps_its_propensities(convert):
    log, result = convert([event(_original_label_cost=-1), event()], "dsjson")
    assert (log["propensity"].to_list(), result.notes) == ([0.5, 0.5], ())


def test_checkpoints_are_counted_and_skipped(convert, any_batch_size):
    log, result = convert(CHECKPOINT * 2 + line() + "offset 9\n  " + line(), "dsjson")
    assert log.height == 2
    assert result.counts.rows() == [("written", 2), ("left out: checkpoint", 3)]


@pytest.mark.parametrize("damaged", [line()[1:], line()[:30] + "\n", f"[{line().strip()}]\n"])
def test_a_damaged_event_is_no_checkpoint(convert, damaged):
    with pytest.raises(op.InputError, match="line 3 is not a whole JSON object"):
        convert(CHECKPOINT + line() + damaged + line(), "dsjson")


def test_the_label_index_places_the_label(convert):
    events = [event(_label_Action=0, _labelIndex=0), event(_label_Action=1, _labelIndex=1)]
    log, _ = convert([*events, event(_labelIndex=-1)], "dsjson")
    assert log["action"].to_list() == [1, 2, 2]


def test_pdrop_counts_once_whether_or_not_the_label_holds_it(convert, any_batch_size):
    sampled = {"p": [0.8, 0.2], "pdrop": 0.75}
    events = [event(_label_probability=chance, **sampled) for chance in (0.2, 0.8)]
    log, _ = convert([*events, event(pdrop=0.75)], "dsjson")
    assert log.select("propensity", "sample_weight").rows() == [(0.8, 4), (0.8, 4), (0.5, 4)]


@pytest.mark.parametrize(
    ("labels", "counts"),
    [
        (["3 1:-1:0.2", "2 1:-1:0.2"], None),
        (["3 1:-1:0.2 2 3", "2 1:-1:0.2 2"], [3, 2]),
        (["2 3 1:-1:0.2", "2 1:-1:0.2 3 4"], [3, 4]),
        (["2 1:-1:0.2", "1:-1:0.2 2"], [2, 2]),
    ],
    ids=["cb_eval", "cb_eval with lists", "lists", "lists of two"],
)
def test_an_evaluated_action_is_not_counted_as_available(convert, labels, counts):
    log, _ = convert("".join(f"{label} | a\n" for label in labels), "vw")
    assert log["action"].to_list() == [1, 1]
    assert log.to_dict(as_series=False).get("n_actions") == counts


def test_events_that_no_blank_line_parts_are_refused(convert):
    unlabelled, labelled = "shared | u\n| a\n| b\n", "shared | v\n0:1:0.5 | a\n| b\n"
    assert convert(f"{unlabelled}\n{labelled}", "vw")[0]["state", "action"].rows() == [("v", 1)]
    with pytest.raises(op.InputError, match="line 4: no blank line"):
        convert(unlabelled + labelled, "vw")


def test_a_cost_of_zero_is_a_reward_of_plain_zero(convert):
    log, _ = convert("1:2:0.4 | a\n2:0:0.5 | b\n", "vw")
    assert list(map(str, log["reward"])) == ["-2.0", "0.0"]
