"""The store that is a folder of a bucket, which has neither links nor locks.

One small object, the pointer, names the latest set and all that have been published. A run uploads
its set, and then replaces the pointer on the condition that it is still as the run found it.
"""

import json
import tempfile
import uuid
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Literal

import polars as pl

from offpolicy.errors import FileError
from offpolicy.files import buckets
from offpolicy.files.leftovers import temporary
from offpolicy.files.overlap import objects_found
from offpolicy.jobs.store import (
    FORMAT,
    FORMAT_KEY,
    HISTORY,
    MANIFEST,
    RUN_NAME,
    RUNS,
    Store,
    is_run,
    listed_files,
)
from offpolicy.parallel import ordered_map

POINTER = "latest.json"
_TRIAL = ".offpolicy-trial"


@dataclass(frozen=True)
class Pointer:
    """The latest run and the URL of its set, and the published runs in the order of publishing."""

    run: str | None = None
    folder: str | None = None
    runs: list[str] = field(default_factory=list)
    format: int = FORMAT


class BucketStore(Store):
    def __init__(self, url: str) -> None:
        self._url = url
        self._pointer = Pointer()
        self._version: buckets.Version | Literal["create"] = "create"
        self._sets: dict[str, set[str]] = {}
        self._abandoned: list[str] = []
        self._history = b""

    @property
    def identity(self) -> str:
        return self._url

    def require_apart(self, sources: Iterable[str]) -> None:
        run = f"{RUNS}/{datetime.now(UTC).strftime(RUN_NAME)}"
        coming = POINTER, HISTORY, f"{run}/estimates.parquet", f"{run}/{MANIFEST}"
        for source, found in objects_found([self._at(name) for name in coming], sources):
            raise FileError(
                f"out is {self._url}, among the logs or tables in {source}: the job would read "
                f"its own {found.rpartition('/')[2]}. Choose a folder that no input reaches."
            )

    @contextmanager
    def claimed(self) -> Iterator[None]:
        with buckets.requesting(self._url, "a job's out"):
            found = self._read_pointer()
            self._sets = self._list_sets()
            self._copy_of_history()
            self._require_conditions_hold()
            if found:
                self._pointer, self._version = found
                # These began before this run's version was replaced, so they cannot also win.
                self._abandoned = [run for run in self._sets if run not in self._pointer.runs]
            else:
                whole = [run for run, names in self._sets.items() if self._files_of(run, names)]
                self._pointer = Pointer(runs=whole)
        yield

    @contextmanager
    def scratch(self, parent: str | None) -> Iterator[Path]:
        if parent:
            Path(parent).mkdir(parents=True, exist_ok=True)
        with temporary(Path(tempfile.mkdtemp(prefix="offpolicy-", dir=parent))) as folder:
            yield folder

    def runs(self) -> list[str]:
        return sorted(run for run in self._pointer.runs if run in self._sets)

    def latest(self) -> str | None:
        return self._pointer.run

    def histories(self) -> tuple[str | None, str]:
        is_sure = self._version != "create" and self._pointer.runs
        return f"{RUNS}/{self._pointer.runs[-1]}/{HISTORY}" if is_sure else None, HISTORY

    def read(self, name: str) -> bytes | None:
        found = buckets.get(self._at(name))
        return None if found is None else bytes(found[0])

    def publish(self, run: str, files: Mapping[str, bytes], is_latest: bool) -> None:
        folder = self._at(f"{RUNS}/{run}")
        pointer = replace(self._pointer, runs=[*self.runs(), run])
        pointer = replace(pointer, run=run, folder=folder) if is_latest else pointer
        with buckets.requesting(self._url, "written"):
            # The manifest is the first to come and the last to go, as proof of whose the rest is.
            buckets.put(f"{folder}/{MANIFEST}", files[MANIFEST])
            others = {f"{folder}/{name}": data for name, data in files.items() if name != MANIFEST}
            list(ordered_map(lambda file: buckets.put(*file), others.items(), waits=True))
            self._sets[run] = set(files)
            if not (has_won := self._commit(pointer, run)):
                self._delete(run)
        if not has_won:
            raise BlockingIOError(
                f"Another run has published in {self._url} since this one began, so this one has "
                "published nothing. Run it again if its results are wanted too."
            )
        self._pointer, self._history = pointer, files[HISTORY]

    def tidy(self, runs: Iterable[str]) -> None:
        with buckets.requesting(self._url, "tidied"):
            self._copy_history()
            for run in (*runs, *self._abandoned):
                self._delete(run)

    def _at(self, name: str) -> str:
        return f"{self._url}/{name}"

    def _commit(self, pointer: Pointer, run: str) -> bool:
        line = json.dumps(asdict(pointer)).encode() + b"\n"
        try:
            if buckets.put_if(self._at(POINTER), line, self._version):
                return True
            # If only the answer to the first try was lost, the second has failed against it.
            found = self._read_pointer()
        except buckets.StoreOutage as error:
            raise buckets.StoreOutage(
                f"{error} It is not known whether run {run} was published: {POINTER} tells."
            ) from None
        return found is not None and run in found[0].runs

    def _read_pointer(self) -> tuple[Pointer, buckets.Version] | None:
        if (found := buckets.get(url := self._at(POINTER))) is None:
            return None
        try:
            facts = json.loads(bytes(found[0]))
            pointer = Pointer(facts["run"], facts["folder"], facts["runs"], int(facts["format"]))
            if not all(map(is_run, [*pointer.runs, *filter(None, [pointer.run])])):
                raise ValueError(url)
        except (ValueError, LookupError, TypeError):
            raise _not_ours(url) from None
        if pointer.format > FORMAT:
            raise FileError(
                f"{url} has format {pointer.format}, of a newer offpolicy. Upgrade this one."
            )
        # The folder may have been copied from elsewhere.
        return replace(pointer, folder=pointer.run and self._at(f"{RUNS}/{pointer.run}")), found[1]

    def _list_sets(self) -> dict[str, set[str]]:
        sets, root = defaultdict(set), self._at(RUNS)
        for stored in buckets.below(root):
            run, _, name = stored.url[len(root) + 1 :].partition("/")
            if is_run(run) and name:
                sets[run].add(name)
        return dict(sets)

    def _files_of(self, run: str, names: set[str] | None = None) -> set[str]:
        """The files that a set's manifest lists; none if `names` lacks any of them."""
        listed = listed_files(self.read(f"{RUNS}/{run}/{MANIFEST}"), run)
        return listed if names is None or listed <= names else set()

    def _delete(self, run: str) -> None:
        if (names := self._sets[run]) <= self._files_of(run):
            buckets.delete(self._at(f"{RUNS}/{run}/{name}") for name in names - {MANIFEST})
            buckets.delete([self._at(f"{RUNS}/{run}/{MANIFEST}")])

    def _copy_of_history(self) -> tuple[int, buckets.Version | Literal["create"]]:
        """Its rows and its version."""
        if (found := buckets.get(url := self._at(HISTORY))) is None:
            return 0, "create"
        with suppress(pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError):
            if FORMAT_KEY in pl.read_parquet_metadata(data := bytes(found[0])):
                return _rows_of(data), found[1]
        raise _not_ours(url)

    def _copy_history(self) -> None:
        """The copy only grows, in whichever order the runs that have published get here."""
        for _ in range(buckets.RETRIES + 1):
            rows, version = self._copy_of_history()
            is_newer = rows < _rows_of(self._history)
            if not is_newer or buckets.put_if(self._at(HISTORY), self._history, version):
                return

    def _require_conditions_hold(self) -> None:
        """Some servers that speak S3 ignore a write's condition, and would let two runs win."""
        trial = self._at(_TRIAL)
        stale, _ = (buckets.put(trial, uuid.uuid4().bytes) for _ in range(2))
        if buckets.put_if(trial, b"", stale) or buckets.put_if(trial, b"", "create"):
            raise FileError(
                f"The server of {self._url} ignores the conditions of a write (If-Match and "
                "If-None-Match), so two runs could overwrite each other. Upgrade it, or choose "
                "another out."
            )


def _rows_of(parquet: bytes) -> int:
    return int(pl.scan_parquet(parquet).select(pl.len()).collect().item())


def _not_ours(url: str) -> FileError:
    return FileError(
        f"{url} is not as a job wrote it, and would be lost. Move it away, or choose another out."
    )
