"""The README's first command, and the flags that it gives for each case, on known truths."""

import re
import shlex
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from scipy.special import expit

ROOT = Path(__file__).parents[1]
README = (ROOT / "README.md").read_text(encoding="utf-8")
N = 6000


def test_the_first_command_gives_the_decision_that_is_shown(cli, monkeypatch):
    command = re.search(r"\.venv/bin/offpolicy (.*?)```", README, re.DOTALL)[1]
    shown = re.search(r"```text\n(.*)", README)[1]
    monkeypatch.chdir(ROOT)
    assert cli(*shlex.split(command.replace("\\\n", ""))).out.startswith(shown)


def ab_test(rng):
    arm = rng.choice(["A", "B"], N)
    return {"Shown": arm, "Gain": rng.random(N) < np.where(arm == "B", 0.2, 0.1)}, 0.1


def recommender(rng):
    shown = np.where(rng.random(N) < 0.1, rng.integers(2, size=N), 0)
    gain = rng.random(N) < 0.1 + 0.3 * shown
    return {"Shown": shown, "Gain": gain, "Live Pick": 0, "New Pick": 1}, 0.95 * 0.3


def ranking(rng):
    (query, rank), item = np.divmod(np.arange(N), 2), rng.integers(3, size=N)
    gain = rng.random(N) < (0.6 - 0.2 * item) / (1 + rank)
    columns = {"Query": query, "Rank": rank + 1, "Shown": item, "p": 1 / 3, "New Item": rank}
    return columns | {"Gain": gain}, 0.6 + 0.4 / 2 - 0.4 * 1.5


def prices(rng):
    price = rng.uniform(0, 10, N)
    gain = price * (rng.random(N) < 1 - price / 10)
    return {"Shown": price, "Gain": gain, "Density": 0.1, "New Price": 5.0}, 2.5 - 10 / 6


def subscriptions(rng):
    rows = []
    for customer in range(N):
        for month in range(1 + customer % 12, 13):
            offer = int(rng.integers(2))
            churned = rng.random() < (0.1 if offer else 0.5)
            rows.append((customer, f"2025-{month:02}", offer, 1.0, "yes" if churned else "no"))
            if churned:
                break
    names = ["Customer", "Month", "Shown", "Gain", "Churned"]
    columns = pl.DataFrame(rows, names, orient="row").to_dict()
    return columns | {"p": 0.5, "New Offer": 1}, sum(0.9**t - 0.7**t for t in range(6))


def clinical_records(rng):
    """The sickest get the drug, so it looks harmful unless their severity is allowed for."""
    severity = rng.normal(size=N)
    treated = rng.random(N) < expit(severity)
    gain = rng.normal(0.5 * treated - severity)
    columns = {"Age": rng.integers(20, 90, N), "Severity": severity, "Gain": gain}
    return columns | {"Shown": np.where(treated, "drug", "none")}, 0.5


@pytest.mark.parametrize(
    ("words", "make", "more"),
    [
        ("An A/B test", ab_test, ""),
        ("A recommender", recommender, ""),
        ("Ranked lists", ranking, ""),
        ("Prices", prices, ""),
        ("Subscriptions", subscriptions, "--horizon 6"),
        ("Clinical records", clinical_records, ""),
    ],
)
def test_the_flags_of_each_case_find_its_true_lift(cli, tmp_path, words, make, more):
    flags = re.search(rf"(?m)^\| \[{words}.*?\| `(.*?)`", README)[1].split() + more.split()
    columns, truth = make(np.random.default_rng(0))
    pl.DataFrame(columns).write_csv(path := tmp_path / "log.csv")
    found = cli(
        "evaluate", path, "--action", "Shown", "--reward", "Gain", *flags, "--format", "json"
    )
    lift = found.json["comparisons"][0]
    assert lift["decision"] == "better"
    assert lift["lower"] < truth < lift["upper"]
