"""A user's scikit-learn regressor in the place of the built-in fits."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from offpolicy.arrays import Floats, Ints
from offpolicy.errors import OptionError
from offpolicy.features.encoding import Encoded, Encoding
from offpolicy.features.folds import Examples
from offpolicy.features.scorer import Scorer, Scores

_LEAST_ROWS = 10


@dataclass(frozen=True)
class Regressor:
    """Its copies are fitted to the design, without the ones, and an indicator of each action."""

    unfitted: Any

    def __post_init__(self) -> None:
        given = self.unfitted
        is_estimator = all(hasattr(given, name) for name in ("fit", "predict", "get_params"))
        if isinstance(given, type) or not is_estimator or hasattr(given, "predict_proba"):
            raise OptionError(
                f"reward_model takes a scikit-learn regressor such as Ridge(), not {given!r}. "
                "A regressor suits rewards of 0 and 1 too."
            )

    def __call__(self, examples: Examples, _: Encoding, actions: int) -> list[Scores]:
        from sklearn.base import clone
        from sklearn.utils.validation import has_fit_parameter

        if len(examples.rows) < _LEAST_ROWS:
            return [Scorer(np.zeros((examples.rows.design.shape[1], actions)))]
        model = clone(self.unfitted)
        unseeded = (
            n
            for n, seed in model.get_params().items()
            if n.endswith("random_state") and seed is None
        )
        model.set_params(**dict.fromkeys(unseeded, 0))
        weights = (
            {"sample_weight": examples.weight} if has_fit_parameter(model, "sample_weight") else {}
        )
        try:
            model.fit(_inputs(examples.rows, examples.action, actions), examples.outcome, **weights)
        except (ValueError, TypeError) as error:
            raise OptionError(
                f"reward_model could not be fitted ({error}). It gets a matrix of numbers without "
                "names: the features, scaled and encoded, and an indicator of each action."
            ) from error
        return [_Fitted(model, actions)]


@dataclass(frozen=True)
class _Fitted:
    model: Any
    actions: int

    def __call__(self, rows: Encoded) -> Floats:
        each = (_inputs(rows, np.full(len(rows), a), self.actions) for a in range(self.actions))
        scores = np.column_stack([self.model.predict(inputs) for inputs in each])
        if not np.isfinite(scores).all():
            raise OptionError("reward_model predicts what is no finite number. Choose another.")
        return scores


def _inputs(rows: Encoded, action: Ints, actions: int) -> Floats:
    return np.hstack([rows.design[:, 1:], action[:, None] == np.arange(actions)])
