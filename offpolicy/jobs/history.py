"""The headlines of every run, which each set holds and the output folder holds once more."""

from collections.abc import Iterable
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import polars as pl

from offpolicy.errors import FileError
from offpolicy.evaluation.results.frames import beside
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.files.formats import reading
from offpolicy.jobs.publishing import HISTORY, HISTORY_COPY, LATEST, sets_in
from offpolicy.jobs.records import FORMAT, FORMAT_KEY

_FIX = "Restore it, or delete it to start the history anew."


def earlier_history(out: Path) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """The longest sound history in the folder, and a note if the latest set's was lost.

    Each history extends the one before, so the longest holds all the others.
    """
    latest = out / LATEST / HISTORY
    found, errors = _histories([latest, out / HISTORY_COPY])
    if latest in found:
        return max(found.values(), key=len), ()
    older, older_errors = _histories(folder / HISTORY for folder in sets_in(out))
    if found := found | older:
        history = max(found.values(), key=len)
        outcome = f"It goes on from run {history['run'][-1]}."
        return history, (f"The latest set's history is missing or damaged. {outcome}",)
    for error in errors + older_errors:
        raise error
    lost = "The earlier sets are gone, so the history starts anew."
    return pl.DataFrame(), (lost,) if (out / LATEST).is_symlink() else ()


def _histories(paths: Iterable[Path]) -> tuple[dict[Path, pl.DataFrame], list[FileError]]:
    """The sound ones among the files that exist, and what is wrong with the others."""
    found, errors = {}, []
    for path in filter(Path.exists, paths):
        try:
            with reading(str(path), _FIX):
                data = path.read_bytes()
                history, metadata = pl.read_parquet(data), pl.read_parquet_metadata(data)
        except FileError as error:
            errors.append(error)
            continue
        written = metadata.get(FORMAT_KEY, "")
        if written.isdigit() and int(written) > FORMAT:
            raise FileError(f"{path} has format {written}, of a newer offpolicy. Upgrade this one.")
        if history.height and {"run", "finished", "policy"} <= set(history.columns):
            found[path] = history
        else:
            errors.append(FileError(f"{path} is not a job's history. {_FIX}"))
    return found, errors


def extended(history: pl.DataFrame, result: Evaluation, name: str) -> pl.DataFrame:
    """The history with this run's headlines. Columns that other runs lack are null there."""
    headlines = result.headlines
    run = headlines.select(run=pl.lit(name), finished=pl.lit(datetime.now(UTC)))
    run = run[np.zeros(headlines.height, dtype=np.int64)]
    own = beside(headlines, run, "by").select(*run.columns, pl.exclude(*run.columns))
    drifted = [c for c, dtype in history.schema.items() if own.schema.get(c, dtype) != dtype]
    as_text = [
        c for c in drifted if not (history[c].dtype.is_numeric() and own[c].dtype.is_numeric())
    ]
    both = [
        frame.cast(dict.fromkeys(as_text, pl.String)) for frame in (history, own) if frame.width
    ]
    whole = pl.concat(both, how="diagonal_relaxed")
    # Segment columns stand between `finished` and `policy`, whichever run brought them.
    by = [c for frame in both for c in frame.columns[: frame.columns.index("policy")]]
    return whole.select(pl.selectors.by_name(*dict.fromkeys([*by, *whole.columns])))
