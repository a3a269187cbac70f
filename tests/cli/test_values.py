import pytest

EIGHT = "episode,state,reward\n1,A,0\n1,B,0\n8,B,0\n" + "".join(f"{n},B,1\n" for n in range(2, 8))


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "eight.csv"
    path.write_text(EIGHT)
    return path


@pytest.mark.parametrize(("method", "first"), [("batch-mc", 0), ("batch-td", 0.75)])
def test_the_eight_episodes_need_no_action_column(cli, log, method, first):
    result = cli("values", log, "--method", method, "--format", "json").json
    assert [(row["state"], row["visits"]) for row in result["values"]] == [("A", 1), ("B", 8)]
    assert [row["value"] for row in result["values"]] == pytest.approx([first, 0.75])
    assert result["notes"] == ["Little data for 2 states: fewer than 30 visits."]


def test_action_values_still_need_one(cli, log):
    outcome = cli("values", log, "--method", "batch-td", "--of", "action")
    assert outcome.code == 2
    assert "no column 'action'" in outcome.err


def test_the_summary_shows_gamma(cli, log):
    assert (
        "from 8 episodes and 9 steps, with gamma = 0.5." in cli("values", log, "--gamma", 0.5).out
    )
