"""A temporary folder that exists only if it is used."""

import tempfile
import uuid
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path
from typing import IO

from offpolicy.errors import FileError
from offpolicy.files.leftovers import temporary
from offpolicy.files.tables import FilePath

_BYTES_IN_MEMORY = 100_000_000


class Scratch:
    """Hands out paths in a private folder under `parent`, and removes the folder on `close`."""

    def __init__(self, parent: FilePath | None) -> None:
        if parent is not None and not Path(parent).is_dir():
            raise FileError(f"The scratch folder {parent} does not exist. Create it.")
        self._parent = None if parent is None else str(parent)
        self._in_use = ExitStack()

    @property
    def parent(self) -> str:
        return self._parent or tempfile.gettempdir()

    @cached_property
    def folder(self) -> Path:
        folder = Path(tempfile.mkdtemp(prefix="offpolicy-", dir=self.parent)).resolve()
        return self._in_use.enter_context(temporary(folder))

    def new_path(self) -> Path:
        return self.folder / uuid.uuid4().hex

    def new_file(self) -> IO[bytes]:
        """A file without a name, which stays in memory while it is small."""
        file = tempfile.SpooledTemporaryFile(_BYTES_IN_MEMORY, dir=self._parent)  # noqa: SIM115
        return self._in_use.enter_context(file)

    def close(self) -> None:
        self.__dict__.pop("folder", None)
        self._in_use.close()


def require_shared(folder: Path) -> None:
    """Refuse to work on a machine that does not have the scratch folder."""
    if not folder.is_dir():
        raise FileError(
            f"A worker cannot see the scratch folder {folder.parent}. Choose one that all machines "
            "of the cluster share, with the variable TMPDIR or with scratch=."
        )
