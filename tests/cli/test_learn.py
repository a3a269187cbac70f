import pytest


@pytest.fixture
def log(tmp_path):
    path = tmp_path / "log.csv"
    path.write_text("state,action,reward,propensity\n" + "s,a,1,0.5\ns,b,0,0.5\n" * 10)
    return path


def test_a_bandit_log_gives_its_best_action(cli, log):
    assert cli("learn", log, "--bandit", "--format", "csv").out.split("\n")[1].startswith("s,a,1.0")


def test_no_other_table_is_printed_in_place_of_a_policy(cli, log):
    outcome = cli("learn", log, "--bandit", "--method", "safe", "--format", "csv")
    assert (outcome.code, outcome.out) == (0, "")
    assert "No improvement was shown" in outcome.err


def test_a_bad_confidence_is_refused_though_no_test_is_made(cli, log):
    outcome = cli("learn", log, "--bandit", "--method", "safe", "--confidence", 95)
    assert outcome.code == 2
    assert "confidence must be" in outcome.err
