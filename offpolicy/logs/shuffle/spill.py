"""Repartitioning: each piece sorts its rows by partition, and each partition reads its share."""

import uuid
from collections.abc import Iterable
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

    def read(self) -> pl.DataFrame:
        """The rows of a bundle of one partition."""
        start, stop = self.offsets.tolist()
        if isinstance(self.data, pl.DataFrame):
            return self.data.slice(start, stop - start)
        with self.data.open("rb") as file:
            file.seek(start)
            return pl.read_ipc_stream(file.read(stop - start))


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


def gathered(bundles: Iterable[Bundle], *kept: pl.DataFrame) -> pl.DataFrame:
    """The rows that were kept, followed by those of these bundles of one partition."""
    frames = [*kept, *(each.read() for each in bundles if each.offsets[0] < each.offsets[1])]
    return pl.concat(frames).rechunk() if frames else pl.DataFrame()
