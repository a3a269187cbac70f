"""The history: the main estimates of every run. Each run's folder has a copy, as has `out`."""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import UTC, date, datetime

import numpy as np
import polars as pl

from offpolicy.errors import FileError
from offpolicy.evaluation.results.frames import beside
from offpolicy.evaluation.results.result import Evaluation
from offpolicy.files.formats import reading
from offpolicy.jobs.store import FORMAT, FORMAT_KEY, HISTORY, MANIFEST, RUNS, Store

PLANNED = "planned_episodes"
_MOMENT = pl.Datetime("us", "UTC")
FACTS = {
    PLANNED: pl.Int64(),
    "as_of": pl.Date(),
    "since": _MOMENT,
    "before": _MOMENT,
    "oldest_row": _MOMENT,
    "newest_row": _MOMENT,
    "table_version": pl.Int64(),
    "objective": pl.String(),
}
"""The last columns, which are the same in all rows of a run."""
_FIX = "Restore it, or delete it to start the history anew."


def earlier_history(store: Store, out: str) -> tuple[pl.DataFrame, tuple[str, ...]]:
    """The longest sound history in the store, and a note if the latest set's was lost.

    Each history extends the one before, so the longest holds all the others.
    """
    newest, copy = store.histories()
    found, errors = _histories(store, out, filter(None, [newest, copy]))
    if newest in found and copy in found:
        return max(found.values(), key=len), ()
    is_whole = newest in found
    older, older_errors = _histories(store, out, (f"{RUNS}/{r}/{HISTORY}" for r in store.runs()))
    if found := found | older:
        history = max(found.values(), key=len)
        outcome = f"It goes on from run {history['run'][-1]}."
        note = f"The latest set's history is missing or damaged. {outcome}"
        return history, () if is_whole else (note,)
    for error in errors + older_errors:
        raise error
    lost = "The earlier sets are gone, so the history starts anew."
    return pl.DataFrame(), (lost,) if newest else ()


def _histories(
    store: Store, out: str, names: Iterable[str]
) -> tuple[dict[str, pl.DataFrame], list[FileError]]:
    """The sound ones among the files that exist, and what is wrong with the others."""
    found, errors = {}, []
    for name in names:
        path = f"{out}/{name}"
        try:
            with reading(path, _FIX):
                if (data := store.read(name)) is None:
                    continue
                history, metadata = pl.read_parquet(data), pl.read_parquet_metadata(data)
        except FileError as error:
            errors.append(error)
            continue
        written = metadata.get(FORMAT_KEY, "")
        if written.isdigit() and int(written) > FORMAT:
            raise FileError(f"{path} has format {written}, of a newer offpolicy. Upgrade this one.")
        if history.height and {"run", "finished", "policy"} <= set(history.columns):
            found[name] = _completed(history, store)
        else:
            errors.append(FileError(f"{path} is not a job's history. {_FIX}"))
    return found, errors


def kept_plan(history: pl.DataFrame, objective: str) -> int | None:
    """The planned size of the last sequential run with this objective, which sets its unit."""
    alike = history.filter(objective=objective) if history.height else history
    plans = alike.get_column(PLANNED, default=pl.Series()).drop_nulls()
    return int(plans[-1]) if len(plans) else None


def run_dates(history: pl.DataFrame) -> dict[str, date]:
    """The date that each run was made as of."""
    return dict(history.select("run", "as_of").unique().rows()) if history.height else {}


def _completed(history: pl.DataFrame, store: Store) -> pl.DataFrame:
    """With what version 0.1.0 did not record: a run's date, objective and metric."""
    keys = history.columns[: history.columns.index("policy")]
    history = history.rename({name: f"by_{name}" for name in {*FACTS, "metric"} & {*keys}})
    started = pl.col("run").str.head(10).str.to_date("%F", strict=False)
    history = history.with_columns(
        as_of=pl.coalesce("^as_of$", started),
        objective=pl.coalesce("^objective$", pl.lit("return")),
    )
    if "metric" in history:
        return history
    reward = "reward"
    with suppress(ValueError, LookupError, TypeError):
        manifest = json.loads(store.read(f"{RUNS}/{history['run'][-1]}/{MANIFEST}") or b"")
        reward = str(manifest["options"]["columns"]["reward"])
    return history.with_columns(metric=pl.lit(reward))


def extended(
    history: pl.DataFrame, result: Evaluation, name: str, facts: Mapping[str, object]
) -> pl.DataFrame:
    """The history with this run's headlines and `FACTS`. Columns that runs lack are null there."""
    headlines = result.headlines
    each_row = np.zeros(headlines.height, dtype=np.int64)
    run = pl.DataFrame({"run": [name], "finished": [datetime.now(UTC)]})[each_row]
    own = beside(headlines, run, "by").select(*run.columns, pl.exclude(*run.columns))
    own = beside(own, pl.DataFrame([dict(facts)], FACTS)[each_row], "by")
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
    return whole.select(pl.selectors.by_name(*dict.fromkeys([*by, *own.columns, *whole.columns])))
