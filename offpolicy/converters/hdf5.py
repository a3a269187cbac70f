"""What Minari's and D4RL's files share: HDF5, and arrays that have a row for each step."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
import polars as pl

from offpolicy.files.extras import require_package
from offpolicy.files.storage import is_url, open_file

BATCH_VALUES = 4_000_000
IMAGES = "Images were left out."


@contextmanager
def open_hdf5(path: str) -> Iterator[Any]:
    require_package("h5py", "Reading HDF5", "hdf5")
    import h5py

    with ExitStack() as stack:
        source = stack.enter_context(open_file(path)) if is_url(path) else path
        yield stack.enter_context(h5py.File(source, "r"))


def observation_names(is_discrete: bool, suffix: str = "") -> tuple[str, str]:
    """The columns of an observation and of the next. Only a discrete one is a state."""
    before, after = ("state", "next_state") if is_discrete else ("obs", "new_obs")
    return before + suffix, after + suffix


def frame_of(arrays: Mapping[str, np.ndarray]) -> pl.DataFrame:
    """An array of more dimensions becomes a flat list in each row."""
    return pl.DataFrame({name: _column(values) for name, values in arrays.items()})


def _column(values: np.ndarray) -> pl.Series:
    if values.dtype.kind in "OSU":
        return pl.Series(values.tolist()).cast(pl.String)
    # Files keep the byte order of the machine that wrote them.
    values = values.astype(values.dtype.newbyteorder("="), copy=False)
    if values.ndim == 1:
        return pl.Series(values)
    return pl.Series(values.reshape(len(values), -1)).arr.to_list()
