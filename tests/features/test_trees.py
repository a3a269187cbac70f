"""The tables of bits, against LightGBM's own predictions."""

import lightgbm
import numpy as np
import pytest

from offpolicy.features.linear import logistic, ridge
from offpolicy.features.trees import Trees

RNG = np.random.default_rng(0)
BINS = np.column_stack([RNG.integers(size, size=3000) for size in (64, 9, 64)]).astype(np.uint8)
SIZES, ACTION = np.array([64, 9, 64]), RNG.integers(11, size=3000)


def boosted(inputs, label, unordered, **settings):
    data = lightgbm.Dataset(inputs.astype(float), label, categorical_feature=unordered)
    booster = lightgbm.train(
        {"verbosity": -1, "use_missing": False, "num_threads": 1} | settings, data, 12
    )
    return booster, [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]


def test_every_action_gets_lightgbms_prediction():
    outcome = np.sin(BINS[:, 0] / 9 + ACTION) + (BINS[:, 1] % 3 == ACTION % 3)
    booster, roots = boosted(np.column_stack([BINS, ACTION]), outcome, [1, 3])
    found = Trees.of(roots, SIZES, 11, 1).add_to(np.zeros((3000, 11)), BINS)
    for action in range(11):
        expected = booster.predict(np.column_stack([BINS, np.full(3000, action)]))
        assert found[:, action] == pytest.approx(expected, abs=1e-5)


def test_each_class_gets_its_own_trees():
    label = (BINS[:, 0] // 22 + (BINS[:, 1] == 4)) % 3
    booster, roots = boosted(BINS, label, [1], objective="multiclass", num_class=3)
    found = Trees.of(roots, SIZES, 3, 3).add_to(np.zeros((3000, 3)), BINS)
    assert found == pytest.approx(booster.predict(BINS, raw_score=True), abs=1e-5)


def test_ridge_finds_each_actions_slopes():
    design, truth = (
        np.column_stack([np.ones(3000), RNG.normal(size=(3000, 2))]),
        RNG.normal(size=(3, 11)),
    )
    outcome = (design @ truth)[np.arange(3000), ACTION] + 0.01 * RNG.normal(size=3000)
    assert ridge(design, ACTION, 11, outcome, np.ones(3000)) == pytest.approx(truth, abs=0.03)


def test_the_logit_equals_scikit_learns():
    from sklearn.linear_model import LogisticRegression

    design = np.column_stack([np.ones(3000), RNG.normal(size=(3000, 2))])
    label = (design @ RNG.normal(size=(3, 4)) + RNG.gumbel(size=(3000, 4))).argmax(axis=1)
    expected = LogisticRegression(fit_intercept=False, tol=1e-8).fit(design, label).coef_.T
    assert logistic(design, label, np.zeros((3000, 4)), np.ones(3000)) == pytest.approx(
        expected, abs=0.02
    )
