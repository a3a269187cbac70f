"""A temporary folder that exists only if it is used."""

import shutil
import tempfile
import uuid
from functools import cached_property
from pathlib import Path

from offpolicy.errors import FileError
from offpolicy.files.tables import FilePath


class Scratch:
    """Hands out paths in a private folder under `parent`, and removes the folder on `close`."""

    def __init__(self, parent: FilePath | None) -> None:
        if parent is not None and not Path(parent).is_dir():
            raise FileError(f"The scratch folder {parent} does not exist. Create it.")
        self.parent = parent

    @cached_property
    def folder(self) -> Path:
        return Path(tempfile.mkdtemp(prefix="offpolicy-", dir=self.parent)).resolve()

    def new_path(self) -> Path:
        return self.folder / uuid.uuid4().hex

    def close(self) -> None:
        if folder := self.__dict__.pop("folder", None):
            shutil.rmtree(folder, ignore_errors=True)
