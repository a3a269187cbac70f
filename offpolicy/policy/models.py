"""Policies that are a user's fitted model or function, which scores the log batch by batch."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias

import numpy as np
import polars as pl

from offpolicy.errors import OptionError, PolicyError, listed
from offpolicy.features.values import as_numbers, width_of
from offpolicy.files.names import folded
from offpolicy.keys import plain
from offpolicy.logs import Batch, Column, ColumnSource, Logs
from offpolicy.logs.missing import Need
from offpolicy.logs.rules.findings import Violation
from offpolicy.logs.scan import Sources, as_list, refuse_as_feature
from offpolicy.policy.arguments import action_label, name_of
from offpolicy.policy.by_row import ByRow, Entries
from offpolicy.policy.deterministic import as_choices
from offpolicy.policy.kinds import Binding, PolicyKind, Target, refuse_densities
from offpolicy.policy.per_action import as_probabilities


class _Predicts(Protocol):
    def predict(self, features: Any, /) -> Any: ...


Model: TypeAlias = _Predicts | Callable[[pl.DataFrame], Any]

_METHODS = ("predict_proba", "predict")
_NAME_LISTS = ("feature_names_in_", "feature_name", "feature_names_", "feature_names")
# What LightGBM and CatBoost call the columns of an array.
_MADE_UP_NAME = re.compile(r"(Column_)?\d+")


def from_model(
    model: Model, features: Sources | None = None, actions: Sequence[object] | None = None
) -> PolicyKind:
    """The policy of a fitted model, or of a function of a Polars frame of features.

    A model is asked for `predict_proba`, or else `predict`. The answer is either rows × actions
    of probabilities, or one action for each row.

    Args:
        model: A model gets a frame if it knows its features by name, and else a NumPy array.
        features: Its input. By default the columns that it was fitted on, or the log's features.
        actions: The action of each column of the answer. By default the model's `classes_`, the
            names of a frame that it returns, or 0, 1, …
    """
    if isinstance(model, PolicyKind):
        return model
    if not is_model(model):
        raise OptionError(
            "policies.from_model takes a fitted model with predict_proba or predict, or a "
            f"function, not a value of type {type(model).__name__}."
        )
    own = getattr(model, "classes_", None)
    labels = (
        None
        if (given := own if actions is None else actions) is None
        else [*map(action_label, given)]
    )
    return FromModel(model, _inputs(model, as_list(features)), labels)


def is_model(source: object) -> bool:
    is_usable = callable(source) or any(hasattr(source, name) for name in _METHODS)
    return is_usable and not isinstance(source, type) and not hasattr(source, "__arrow_c_stream__")


def model_inputs(binding: Binding, sources: Sequence[ColumnSource]) -> list[Column]:
    """A policy's own input columns. None of them may tell what happened."""
    for role in ("action", "reward"):
        for outcome in binding.logs.present(role):
            refuse_as_feature(sources, outcome.source, f"the {role}")
    return [binding.column("model_input", source) for source in sources]


def input_frame(batch: Batch, columns: Sequence[Column]) -> pl.DataFrame:
    return pl.DataFrame([batch.frame[column.name].alias(column.label) for column in columns])


@dataclass(frozen=True, eq=False, repr=False)
class FromModel(PolicyKind):
    model: Any
    features: Sequence[ColumnSource]
    actions: Sequence[object] | None

    @property
    def name(self) -> str:
        name = getattr(self.model, "__name__", type(self.model).__name__)
        return name if name.isidentifier() else "target"

    @property
    def reads(self) -> Sequence[Need]:
        return [("model_input", source) for source in self.features]

    def bind(self, binding: Binding) -> Target:
        refuse_densities(binding.logs, repr(self))
        label, logged = f"The policy {self!r}", binding.logged_actions
        named = None if self.actions is None else logged.named(self.actions, label).to_frame()
        columns = model_inputs(binding, self._sources(binding.logs))
        return ModelTarget(logged, self.model, columns, named, label=label)

    def _sources(self, logs: Logs) -> Sequence[ColumnSource]:
        """A name that the model knows means the log's feature of that name, if there is one."""
        own = {column.label: column.source for column in logs.present("features")}
        if not (own or self.features):
            raise OptionError(
                f"{self!r} needs to know its input. Name the columns with features=, in "
                "op.scan_logs or in op.policies.from_model."
            )
        return [own.get(s, s) if isinstance(s, str) else s for s in self.features] or [
            *own.values()
        ]

    def __repr__(self) -> str:
        return f"from_model({self.name})"


@dataclass(frozen=True, eq=False)
class ModelTarget(ByRow):
    """`named` holds the action of each column of the model's answer, if they are known."""

    model: Any
    columns: Sequence[Column]
    named: pl.DataFrame | None

    def read(self, batch: Batch) -> Entries | list[Violation]:
        answer = self._answer(input_frame(batch, self.columns))
        if isinstance(answer, pl.Series) and answer.dtype == pl.Struct:
            answer = answer.struct.unnest()
        if _is_reordered(answer):
            raise PolicyError(
                f"{self.label} gave an answer whose pandas index is not in the order of the rows. "
                "End with .sort_index(), or with .to_numpy() if the order is right as it is."
            )
        try:
            values = np.asarray(answer.to_list() if _holds_lists(answer) else answer)
        except ValueError:
            raise PolicyError(
                f"{self.label} gave rows of unequal length. Give a number for every action."
            ) from None
        if values.ndim == 2 and values.shape[1] == 1 and not hasattr(self.model, "predict_proba"):
            values = values[:, 0]
        if values.ndim not in (1, 2) or len(values) != len(batch):
            raise PolicyError(
                f"{self.label} gave an answer of shape {values.shape} for {len(batch):,} rows. "
                "Give rows × actions of probabilities, or one action for each row."
            )
        if values.ndim == 1:
            choices = pl.Series(values.tolist() if values.dtype == object else values, strict=False)
            shown, column = self._shown(batch, "chosen", plain(choices))
            return as_choices(shown, column, self.logged, 1.0)
        if values.dtype.kind not in "biuf":
            raise PolicyError(f"{self.label} gave {values.dtype} values. Give probabilities.")
        given = Entries.of_matrix(
            self._actions(answer, values.shape[1]), values.astype(np.float64, copy=False)
        )
        shown, column = self._shown(batch, "probabilities", pl.Series(np.ascontiguousarray(values)))
        return as_probabilities(shown, given, [column])

    def _answer(self, features: pl.DataFrame) -> Any:
        method = next((name for name in _METHODS if hasattr(self.model, name)), None)
        try:
            if method is None:
                return self.model(features)
            return getattr(self.model, method)(_as_fitted(self.model, features))
        except Exception as error:
            raise PolicyError(
                f"{self.label} failed on the features {listed(features.columns)}: "
                f"{type(error).__name__}: {error}. If it needs its input in another form, give a "
                "function, such as lambda rows: model.predict_proba(rows.to_pandas())."
            ) from error

    def _actions(self, answer: Any, count: int) -> pl.Series:
        if self.named is not None and self.named.height != count:
            raise PolicyError(
                f"{self.label} gave {count} probabilities a row, for {self.named.height} actions. "
                "Name the action of each with actions= in op.policies.from_model."
            )
        if self.named is not None:
            return self.named.to_series()
        names = list(getattr(answer, "columns", range(count)))
        actions = self.logged.typed(pl.Series(names, strict=False))
        if len(
            unlisted := (logged := self.logged.keys.to_series()).filter(
                ~logged.is_in(actions.drop_nulls().implode())
            )
        ):
            raise PolicyError(
                f"{self.label} gave probabilities for the actions {listed(names)}, but the log "
                f"has {unlisted[0]!r}. Name the action of each with actions= in from_model."
            )
        return self.logged.named(names, self.label)

    def _shown(self, batch: Batch, role: str, values: pl.Series) -> tuple[Batch, Column]:
        """The batch with the model's answer as a column, for rules to quote."""
        column = Column(role, "", f"the answer of {self.label.removeprefix('The policy ')}", -1)
        frame = pl.DataFrame([*batch.frame, values.alias(column.name)])
        return replace(batch, frame=frame, columns=[*batch.columns, column]), column


def _holds_lists(answer: object) -> bool:
    return isinstance(answer, pl.Series) and answer.dtype == pl.List


def _is_reordered(answer: object) -> bool:
    """Whether a pandas answer is indexed by the rows' numbers, in another order."""
    index: Any = getattr(answer, "index", None)
    if getattr(index, "is_monotonic_increasing", True) or index.dtype.kind not in "iu":
        return False
    return np.array_equal(np.sort(index), np.arange(len(index)))


def _known_names(model: Any) -> list[str]:
    given = next(
        (own for name in _NAME_LISTS if (own := getattr(model, name, None)) is not None), ()
    )
    names = [str(name) for name in (given() if callable(given) else given)]
    return [] if all(map(_MADE_UP_NAME.fullmatch, names)) else names


def _as_fitted(model: Any, features: pl.DataFrame) -> Any:
    """The rows in the form that the model was fitted on.

    Boosted trees know a pandas category by its code, which only the same categories give again.
    """
    booster = getattr(model, "booster_", model)
    categories = getattr(booster, "pandas_categorical", None) or []
    places = sorted(booster.params.get("categorical_column", ())) if categories else []
    if len(places) != len(categories) or "c" in (getattr(model, "feature_types", None) or ()):
        raise ValueError("it was fitted on pandas categories, which cannot be restored for it")
    if categories:
        rows = features.to_pandas()
        for name, own in zip(rows.columns[places], categories, strict=True):
            rows[name] = rows[name].astype("category").cat.set_categories(own)
        return rows
    knows_size = hasattr(model, "n_features_in_") or hasattr(model, "num_feature")
    return _as_array(features) if knows_size and not _known_names(model) else features


def _inputs(model: Any, given: Sequence[ColumnSource]) -> Sequence[ColumnSource]:
    """In the order in which the model was fitted, if it says."""
    known, by_name = _known_names(model), {folded(name_of(source, "")): source for source in given}
    is_same = by_name.keys() == set(map(folded, known))
    return [by_name[folded(name)] for name in known] if is_same else given or known


def _as_array(features: pl.DataFrame) -> Any:
    if not any(column.dtype.is_nested() for column in features):
        return features.to_numpy()
    return np.hstack([as_numbers(column, width_of(column)) for column in features])
