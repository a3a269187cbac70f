"""The policy that `learn` makes from features: the action with the highest predicted return."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from offpolicy.arrays import Flags, Floats, Ints
from offpolicy.errors import OptionError, PolicyError, counted, listed
from offpolicy.features.encoding import Encoding, Labels, Numbers
from offpolicy.features.folds import in_chunks
from offpolicy.features.record import RowRecord
from offpolicy.features.saving import Saved, write_saved
from offpolicy.features.scorer import Scorer
from offpolicy.features.values import is_text, unparsed, width_of, with_lists
from offpolicy.files.names import find_column
from offpolicy.files.tables import FilePath, TableSource, read_table
from offpolicy.logs import Batch, Column, ColumnSource
from offpolicy.logs.missing import Need
from offpolicy.logs.rules.findings import Violation
from offpolicy.policy.available import as_mask, available_in, listed_actions
from offpolicy.policy.by_row import ByRow, Entries
from offpolicy.policy.kinds import Binding, PolicyKind, Target, Training, refuse_densities
from offpolicy.policy.models import input_frame, model_inputs


@dataclass(frozen=True, eq=False, repr=False)
class FeaturePolicy(PolicyKind):
    """A learned policy on features. `evaluate` takes it, and `predict` applies it to new rows.

    Attributes:
        features: The columns that it reads.
        actions: The actions that it chooses among.
        available: The column of the available actions, if its training log had one.
        scorer: None if no gain over the logger was shown. The policy then acts as the logger does.
        trained_on: A fingerprint of its training log. `record` has those of some single rows.
    """

    features: Sequence[ColumnSource]
    actions: pl.Series
    available: ColumnSource | None
    encoding: Encoding
    scorer: Scorer | None
    trained_on: str
    record: RowRecord

    @property
    def name(self) -> str:
        return "learned"

    @property
    def reads(self) -> Sequence[Need]:
        return [("model_input", source) for source in self.features]

    def predict(self, rows: TableSource) -> pl.Series:
        """The action for each row of a frame or a file. Null means to keep the logger's choice."""
        frame = _read(rows, self.features, self.encoding, self.available)
        mask = None
        if self.available is not None:
            mask = as_mask(listed_actions(_column(frame, self.available)), self.actions)
        codes = self.best(_inputs(frame, self.features), mask)
        return self.actions.gather(pl.Series(codes).replace(-1, None))

    def scores(self, rows: TableSource) -> pl.DataFrame:
        """Each action's predicted return for each row, in a column named after it."""
        if self.scorer is None:
            raise PolicyError("This policy acts as the logger does, and has no scores.")
        scores = self._scores(feature_rows(rows, self.features, self.encoding), self.scorer)
        return pl.DataFrame(scores, list(map(str, self.actions)), orient="row")

    def save(self, path: FilePath) -> None:
        """Write it as one file of data alone, which `policies.load` and `--policy` read."""
        names = [s for s in (*self.features, self.available or "") if isinstance(s, str)]
        if len(names) <= len(self.features):
            raise OptionError(
                "A saved policy reads plain columns, and this one reads an expression. Add its "
                "values to the log as a column, and learn from that."
            )
        parts = self.actions, self.encoding, self.scorer, self.trained_on, self.record
        write_saved(Saved(names[:-1], names[-1] or None, *parts), path)

    @classmethod
    def of(cls, saved: Saved) -> "FeaturePolicy":
        return cls(**vars(saved))

    def best(self, features: pl.DataFrame, mask: Flags | None) -> Ints:
        """The place of each row's best available action among `actions`, or −1."""
        if self.scorer is None:
            return np.full(features.height, -1)
        return best_available(self._scores(features, self.scorer), mask)

    def bind(self, binding: Binding) -> Target:
        refuse_densities(binding.logs, repr(self))
        if self.available is not None and not binding.logs.has("available"):
            raise OptionError(
                "The policy was learned among available actions. Name their column for this log "
                "too, with --available (available=)."
            )
        logged, label = binding.logged_actions, "The learned policy"
        named = logged.named(self.actions.to_list(), label).to_frame()
        return LearnedTarget(logged, self, model_inputs(binding, self.features), named, label=label)

    def _scores(self, features: pl.DataFrame, scorer: Scorer) -> Floats:
        features = with_lists(features)
        for own, column in zip(self.encoding.columns, features, strict=True):
            _require_alike(column, own)
        size = len(self.actions)
        return in_chunks(self.encoding, features, size, lambda rows, _: scorer(rows)[:, :size])

    def __repr__(self) -> str:
        size = f"{counted(len(self.features), 'feature')}, {counted(len(self.actions), 'action')}"
        return f"FeaturePolicy({size}{', as the logger' * (self.scorer is None)})"


@dataclass(frozen=True, eq=False)
class LearnedTarget(ByRow):
    """`named` holds the policy's actions in the log's type."""

    policy: FeaturePolicy
    columns: Sequence[Column]
    named: pl.DataFrame

    def read(self, batch: Batch) -> Entries | list[Violation]:
        actions = self.named.to_series()
        mask = as_mask(batch.once(available_in), actions) if batch.has("available") else None
        codes = self.policy.best(input_frame(batch, self.columns), mask)
        return Entries(
            actions, np.maximum(codes, 0), np.ones_like(codes), np.where(codes < 0, np.nan, 1.0)
        )

    def probability(self, batch: Batch) -> Floats:
        return super().probability(batch) * self.entries(batch).numbers

    @property
    def follows_logger(self) -> bool:
        return True

    @property
    def facts(self) -> object:
        return (
            self.policy.encoding,
            self.policy.scorer,
            self.columns,
            self.named,
            self.logged,
            self.policy.record,
        )

    @property
    def training(self) -> Training:
        return Training(self.policy.trained_on, self.policy.record, self.columns)


def best_available(scores: Floats, mask: Flags | None) -> Ints:
    """Each row's column with the highest score among those that `mask` allows, or −1."""
    if mask is None:
        return np.asarray(scores.argmax(axis=1))
    return np.where(mask.any(axis=1), np.where(mask, scores, -np.inf).argmax(axis=1), -1)


def feature_rows(
    rows: TableSource, features: Sequence[ColumnSource], encoding: Encoding
) -> pl.DataFrame:
    """The features of a frame or a file, which must be of the kinds that were encoded."""
    found = with_lists(_inputs(_read(rows, features, encoding), features))
    for own, column in zip(encoding.columns, found, strict=True):
        _require_alike(column, own)
    return found


def _read(
    rows: TableSource,
    features: Sequence[ColumnSource],
    encoding: Encoding,
    available: ColumnSource | None = None,
) -> pl.DataFrame:
    names = [source for source in features if isinstance(source, str)]
    kinds = zip(features, encoding.columns, strict=True)
    amounts = [s for s, own in kinds if isinstance(s, str) and isinstance(own, Numbers)]
    frame = read_table(rows, names, lambda found: [n for n in found if find_column(n, amounts)])
    wanted = [*names, *[available] * isinstance(available, str)]
    if missing := [name for name in wanted if not find_column(str(name), frame.columns)]:
        raise PolicyError(f"The policy needs the columns {listed(missing)}. Add them to the rows.")
    return frame


def _inputs(frame: pl.DataFrame, features: Sequence[ColumnSource]) -> pl.DataFrame:
    return pl.DataFrame([_column(frame, source) for source in features])


def _column(frame: pl.DataFrame, source: ColumnSource) -> pl.Series:
    if isinstance(source, str):
        return frame[str(find_column(source, frame.columns))]
    return frame.select(source).to_series()


def _require_alike(column: pl.Series, encoded: Numbers | Labels) -> None:
    """A column that is no longer of its kind would be read as missing throughout."""
    if column.null_count() == len(column):
        return
    if isinstance(encoded, Labels):
        if not is_text(column) and len(
            words := unparsed(pl.Series(encoded.known, dtype=pl.String))
        ):
            raise PolicyError(
                f"Column {column.name!r} holds {column.dtype} values, but the policy was learned "
                f"on labels such as {words[0]!r}. Read the column as text."
            )
        return
    if is_text(column) and len(words := unparsed(column.unique())):
        fault = f"text such as {words[0]!r}"
    elif (width := width_of(column)) > len(encoded.edges) or (
        len(encoded.edges) > 1 and not column.dtype.is_nested()
    ):
        fault = counted(width, "number") + " a row"
    else:
        return
    raise PolicyError(
        f"Column {column.name!r} holds {fault}, but the policy was learned on "
        f"{counted(len(encoded.edges), 'number')} a row there. Give it as in the training log."
    )
