"""Gradient boosting by LightGBM, which is imported only when a model is fitted."""

from typing import Any

import numpy as np

from offpolicy.arrays import Flags, Floats, Ints
from offpolicy.features.encoding import Bins, Encoding
from offpolicy.features.trees import LEAVES, Trees

_MOST_ROUNDS, _PATIENCE, _LEAST_ROWS = 150, 10, 40
# One thread for each fit, so that no sum depends on the machine. The folds run side by side.
_SETTINGS = {
    "learning_rate": 0.2,
    "num_leaves": LEAVES,
    "lambda_l2": 10,
    "use_missing": False,
    "min_data_in_bin": 1,
    "boost_from_average": False,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "seed": 0,
    "verbosity": -1,
}


def regression_trees(
    encoding: Encoding,
    bins: Bins,
    action: Ints,
    actions: int,
    outcome: Floats,
    weight: Floats,
    stops: Flags,
) -> Trees:
    """Least squares on an outcome of mean 0, with the action as one more category.

    The rows that `stops` marks are held out, to tell when to stop.
    """
    inputs = np.column_stack([bins, action.astype(np.uint16)])
    unordered = [*encoding.unordered, bins.shape[1]]
    columns = {"label": outcome, "weight": weight}
    return Trees.of(
        _boosted({"objective": "l2"}, inputs, unordered, columns, stops), encoding.sizes, actions, 1
    )


def leaf_trees(
    encoding: Encoding, bins: Bins, outcome: Floats, weight: Floats, trees: int, leaves: int
) -> Trees:
    """A few trees whose leaves are to be features. Long steps make them differ from each other."""
    roots = []
    if len(bins) >= _LEAST_ROWS and bins.size:
        lightgbm, settings = _library(), {"num_leaves": leaves, "learning_rate": 0.5}
        rows = lightgbm.Dataset(
            bins.astype(np.float32), outcome, weight=weight, categorical_feature=encoding.unordered
        )
        booster = lightgbm.train(_SETTINGS | settings | {"objective": "l2"}, rows, trees)
        roots = [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]
    return Trees.of(roots, encoding.sizes, 1, 1)


def classification_trees(
    encoding: Encoding, bins: Bins, action: Ints, logits: Floats, weight: Floats, stops: Flags
) -> Trees:
    """What trees can add to the logits of the action, by the log loss."""
    classes = logits.shape[1]
    objective = {
        "objective": "multiclass",
        "num_class": classes,
        "num_leaves": 7,
        "learning_rate": 0.15,
    }
    columns = {"label": action, "weight": weight, "init_score": logits}
    roots = _boosted(objective, bins, encoding.unordered, columns, stops) if classes > 1 else []
    return Trees.of(roots, encoding.sizes, classes, classes)


def _boosted(
    objective: dict[str, Any],
    inputs: Bins,
    unordered: list[int],
    columns: dict[str, Any],
    stops: Flags,
) -> list[dict[str, Any]]:
    if not stops.any() or (~stops).sum() < _LEAST_ROWS or not inputs.size:
        return []
    lightgbm = _library()

    def dataset(rows: Flags, reference: object = None) -> Any:
        own = {name: values[rows] for name, values in columns.items()}
        numbers = inputs[rows].astype(np.float32)
        return lightgbm.Dataset(numbers, reference=reference, categorical_feature=unordered, **own)

    training = dataset(~stops)
    booster = lightgbm.train(
        _SETTINGS | objective | {"bin_construct_sample_cnt": 50_000},
        training,
        _MOST_ROUNDS,
        valid_sets=[dataset(stops, training)],
        callbacks=[lightgbm.early_stopping(_PATIENCE, verbose=False)],
    )
    return [tree["tree_structure"] for tree in booster.dump_model()["tree_info"]]


def _library() -> Any:
    try:
        import lightgbm
    except OSError as error:
        raise OSError(
            "Models on features need LightGBM, which could not load the system's OpenMP library. "
            f"Install it, with `apt-get install libgomp1` or `brew install libomp` ({error})."
        ) from None
    return lightgbm
