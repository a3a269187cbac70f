"""Repartitioning rows: each piece deals its rows into a bundle, and each partition collects."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import polars as pl

from offpolicy.arrays import Ints


@dataclass(frozen=True)
class Bundle:
    """Rows sorted by partition, and where each partition starts: in rows, or in a file's bytes."""

    data: pl.DataFrame | Path
    offsets: Ints

    def only(self, partition: int) -> "Bundle":
        """The bundle of one partition, which is numbered 0 in it."""
        return Bundle(self.data, self.offsets[partition : partition + 2])

    def read(self, first: int, stop: int) -> list[pl.DataFrame]:
        """The rows of a run of partitions."""
        offsets = self.offsets[first : stop + 1].tolist()
        if isinstance(self.data, pl.DataFrame):
            return [self.data.slice(offsets[0], offsets[-1] - offsets[0])]
        with self.data.open("rb") as file:
            file.seek(offsets[0])
            sizes = (end - start for start, end in pairwise(offsets))
            return [pl.read_ipc_stream(file.read(size)) for size in sizes if size]


def deal(rows: pl.DataFrame, partitions: Ints, count: int, folder: Path | None) -> Bundle:
    """Sorts rows into `count` partitions, keeping their order, in `folder` or else in memory."""
    # NumPy sorts narrow integers by radix.
    rows = rows[np.argsort(partitions.astype(np.min_scalar_type(count)), kind="stable")]
    starts = np.append(0, np.bincount(partitions, minlength=count).cumsum())
    if folder is None:
        return Bundle(rows, starts)
    path, offsets = folder / uuid.uuid4().hex, [0]
    with path.open("wb") as file:
        for start, stop in pairwise(starts.tolist()):
            if start < stop:
                file.write(rows.slice(start, stop - start).write_ipc_stream(None).getbuffer())
            offsets.append(file.tell())
    return Bundle(path, np.array(offsets))


@dataclass(frozen=True)
class Partition:
    """The rows that all bundles dealt to a run of partitions."""

    bundles: Sequence[Bundle]
    first: int
    stop: int

    def read(self) -> pl.DataFrame:
        chunks = [rows for bundle in self.bundles for rows in bundle.read(self.first, self.stop)]
        return pl.concat(chunks, rechunk=True) if chunks else pl.DataFrame()
