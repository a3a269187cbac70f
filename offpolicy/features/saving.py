"""A learned policy's file: JSON that holds only data, with arrays in base 64.

The format is stored by users, so it is written out by hand and not derived from the classes.
"""

import json
from base64 import b64decode, b64encode
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl
import xxhash

from offpolicy.errors import FileError
from offpolicy.features.encoding import EDGES, Encoding, Labels, Numbers
from offpolicy.features.record import RowRecord
from offpolicy.features.scorer import Scorer
from offpolicy.features.trees import Trees
from offpolicy.files.formats import needing_room
from offpolicy.files.replacing import replacing
from offpolicy.files.storage import StoreOutage, open_file
from offpolicy.files.tables import FilePath
from offpolicy.files.writing import require_writable

FORMAT = 1
_START = b'{"offpolicy": "feature policy", '
_TREE_TYPES = {
    "used": "<i8",
    "offsets": "<i8",
    "by_bin": "<u4",
    "by_action": "<u4",
    "leaves": "<f4",
}
_NUMBER_TYPES = {"edges": "<f8", "scaling": "<f8", "gaps": "<i8"}
_RECORD_TYPES = {"contexts": "<u8", "actions": "<u8", "total": "<u8"}


@dataclass(frozen=True)
class Saved:
    features: Sequence[str]
    available: str | None
    actions: pl.Series
    encoding: Encoding
    scorer: Scorer | None
    trained_on: str
    record: RowRecord


def write_saved(saved: Saved, path: FilePath) -> None:
    actions = saved.actions
    is_plain = (
        actions.dtype in (pl.String, pl.Boolean)
        or actions.dtype.is_integer()
        or actions.dtype.is_float()
    )
    scorer = saved.scorer
    body = {
        "features": saved.features,
        "available": saved.available,
        "action": actions.name,
        "actions": (actions if is_plain else actions.cast(pl.String)).to_list(),
        "encoding": [
            {"labels": own.known} if isinstance(own, Labels) else _packed(own, _NUMBER_TYPES)
            for own in saved.encoding.columns
        ],
        "scorer": scorer
        and _packed(scorer, {"linear": "<f8"})
        | {"trees": [_packed(t, _TREE_TYPES) for t in scorer.trees]},
        "trained_on": saved.trained_on,
        "record": _packed(saved.record, _RECORD_TYPES),
    }
    whole = {"offpolicy": "feature policy", "format": FORMAT, "checksum": _checksum(body)} | {
        "policy": body
    }
    require_writable(path)
    with needing_room(path), replacing(path) as (partial,):
        partial.write_text(json.dumps(whole) + "\n", encoding="ascii")


def is_saved(path: str) -> bool:
    """Whether the path names a file that starts as ours do."""
    try:
        with open_file(path) as file:
            return bool(file.read(len(_START)) == _START)
    except StoreOutage:
        raise
    except OSError:
        return False


def read_saved(path: str) -> Saved:
    with open_file(path) as file:
        text = file.read()
    try:
        whole = json.loads(text)
        if whole["format"] != FORMAT:
            raise FileError(
                f"{path} was saved by a later version of offpolicy. Upgrade to read it."
            )
        saved = _unpacked_policy(whole["policy"])
        if whole["checksum"] == _checksum(whole["policy"]) and _is_consistent(saved):
            return saved
    except FileError:
        raise
    except (ValueError, KeyError, TypeError, IndexError, AttributeError):
        pass
    raise FileError(f"{path} is a damaged policy file. Copy it again, or save the policy anew.")


def _unpacked_policy(body: dict[str, Any]) -> Saved:
    columns = (
        Labels(own["labels"]) if "labels" in own else Numbers(**_unpacked(own, _NUMBER_TYPES))
        for own in body["encoding"]
    )
    scorer = body["scorer"] and Scorer(
        _unpacked(body["scorer"], {"linear": "<f8"})["linear"],
        tuple(Trees(**_unpacked(own, _TREE_TYPES)) for own in body["scorer"]["trees"]),
    )
    actions, record = (
        pl.Series(body["action"], body["actions"]),
        RowRecord(**_unpacked(body["record"], _RECORD_TYPES)),
    )
    return Saved(
        body["features"],
        body["available"],
        actions,
        Encoding(tuple(columns)),
        scorer,
        body["trained_on"],
        record,
    )


def _is_consistent(saved: Saved) -> bool:
    """Compiled loops trust these sizes."""
    encoding, scorer = saved.encoding, saved.scorer
    numbers = [own for own in encoding.columns if isinstance(own, Numbers)]
    return (
        len(saved.features) == len(encoding.columns)
        and all(own.edges.shape == (len(own.scaling), EDGES) for own in numbers)
        and (
            scorer is None
            or all(t.fits(encoding.sizes, scorer.linear.shape[1]) for t in scorer.trees)
        )
    )


def _packed(holder: object, types: dict[str, str]) -> dict[str, Any]:
    arrays = {name: getattr(holder, name).astype(dtype) for name, dtype in types.items()}
    return {name: [list(a.shape), b64encode(a.tobytes()).decode()] for name, a in arrays.items()}


def _unpacked(packed: dict[str, Any], types: dict[str, str]) -> dict[str, Any]:
    return {
        name: np.frombuffer(b64decode(packed[name][1]), dtype).reshape(packed[name][0]).copy()
        for name, dtype in types.items()
    }


def _checksum(body: object) -> str:
    return xxhash.xxh64_hexdigest(json.dumps(body).encode())
