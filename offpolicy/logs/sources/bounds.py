"""What the parts of a log may hold, going by their partitions and statistics alone."""

from collections.abc import Sequence
from functools import cache

import numpy as np
import polars as pl

from offpolicy.arrays import Flags
from offpolicy.logs.columns import ColumnSource
from offpolicy.logs.fitting import fitted
from offpolicy.logs.sources.parts import Part, Source
from offpolicy.logs.trees import Tree, comparison, expression_of, tree_of, values_of

LOW, HIGH, HAS_NULLS = pl.col("low"), pl.col("high"), pl.col("has_nulls")
IS_CONSTANT = (~HAS_NULLS & LOW.eq(HIGH)).fill_null(False) | pl.col("is_null")


class Bounds:
    """Each answer has a flag for every part, which is true wherever there is doubt."""

    def __init__(self, source: Source, parts: Sequence[Part]) -> None:
        self._source, self._parts = source, parts
        self._everywhere = np.ones(len(parts), dtype=bool)
        self.of = cache(self._of)

    def may_match(self, condition: pl.Expr) -> Flags:
        """Whether any row may meet the condition."""
        known = {name: self.of(name) for name in condition.meta.root_names()}
        schema = {name: own.schema["low"] for name, own in known.items() if own is not None}
        if not schema or (tree := tree_of(condition := fitted(condition, schema))) is None:
            return self._everywhere
        try:
            is_row_wise = condition.meta.is_row_separable(schema=self._parts[-1].schema | schema)
            return self._may_hold(tree) if is_row_wise else self._everywhere
        except pl.exceptions.PolarsError:
            # The reader tells what is wrong with it.
            return self._everywhere

    def may_share_episodes(self, key: Sequence[ColumnSource], chosen: Flags) -> Flags:
        """Whether any episode may also have rows in a chosen part. A bandit has no key."""
        may = self._everywhere if key and chosen.any() else chosen
        for name in (name for name in key if isinstance(name, str) and chosen.any()):
            if (bounds := self.of(name)) is not None:
                may = may & _overlapping(bounds, chosen)
        return may

    def _of(self, column: str) -> pl.DataFrame | None:
        """`Source.bounds` in the order of the parts, or else those that partitions give."""
        if any(column in part.partitions for part in self._parts):
            rows = [part.partitions.get(column, pl.lit(None)) for part in self._parts]
            is_known = pl.Series([column in part.partitions for part in self._parts])
            values = pl.select(pl.concat(rows).alias("low"))
            return values.with_columns(
                high=LOW, has_nulls=LOW.is_null(), is_null=LOW.is_null() & is_known
            )
        if (recorded := self._source.bounds(column)) is None:
            return None
        labels = pl.DataFrame({"label": [part.label for part in self._parts]})
        return labels.join(recorded, "label", "left", maintain_order="left")

    def _may_hold(self, tree: Tree) -> Flags:
        match tree:
            case {"Alias": [inner, _]}:
                return self._may_hold(inner)
            case {"BinaryExpr": {"op": "And" | "Or" as both, "left": left, "right": right}}:
                combine = np.logical_and if both == "And" else np.logical_or
                return np.asarray(combine(self._may_hold(left), self._may_hold(right)))
        return self._by_constants(expression_of(tree)) & self._by_range(tree)

    def _by_constants(self, condition: pl.Expr) -> Flags:
        """Any condition can be worked out where each of its columns has one value."""
        is_known, values = self._everywhere, {}
        for name in condition.meta.root_names():
            if (bounds := self.of(name)) is None:
                return self._everywhere
            is_known, values[name] = is_known & _flags(bounds, IS_CONSTANT), bounds["low"]
        may = self._everywhere.copy()
        if values:
            may[is_known] = _flags(pl.DataFrame(values).filter(is_known), condition, False)
        return may

    def _by_range(self, tree: Tree) -> Flags:
        test, subject, literals = comparison(tree) or ("", {}, [])
        name = subject.get("Column")
        if name is None or (bounds := self.of(name)) is None or test == "NotEq":
            return self._everywhere
        values = list(map(values_of, literals))
        if test == "IsBetween":
            return _flags(bounds, LOW.le(values[1]) & HIGH.ge(values[0]))
        if test in ("Eq", "IsIn"):
            each = (values[0].slice(index, 1) for index in range(len(values[0])))
            return _flags(bounds, pl.any_horizontal(False, *(LOW.le(v) & HIGH.ge(v) for v in each)))
        # What holds for any value in a range holds at one of its ends.
        low, high = (bounds[end].to_frame(name) for end in ("low", "high"))
        return _flags(low, expression_of(tree)) | _flags(high, expression_of(tree))


def _flags(rows: pl.DataFrame, condition: pl.Expr, otherwise: bool = True) -> Flags:
    return rows.select(condition.cast(pl.Boolean).fill_null(otherwise)).to_series().to_numpy()


def _overlapping(bounds: pl.DataFrame, chosen: Flags) -> Flags:
    """Whether each part's range meets that of any chosen part."""
    ranks = pl.concat([bounds["low"], bounds["high"]]).rank("dense").cast(pl.Float64)
    low = ranks[: bounds.height].fill_null(-np.inf).to_numpy()
    high = ranks[bounds.height :].fill_null(np.inf).to_numpy()
    order = np.argsort(low[chosen])
    reach = np.append(-np.inf, np.maximum.accumulate(high[chosen][order]))
    begun = low[chosen][order].searchsorted(high, side="right")
    meets: Flags = (begun > 0) & (reach[begun] >= low)
    meets &= chosen | ~bounds["is_null"].to_numpy()
    return meets
