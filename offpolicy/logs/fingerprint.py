"""A short record of a log's episodes, to tell later whether another log holds the same ones."""

from base64 import b64decode, b64encode
from dataclasses import dataclass

import numpy as np
import polars as pl

from offpolicy.arrays import Hashes
from offpolicy.hashing import mix, stable_hash
from offpolicy.logs.batch import Batch

_VERSION = "v1:"
_SAMPLE = 256
# Logs that reuse ids agree on a short episode now and then; the same log agrees on nearly all.
_AGREEMENT = 0.9
_LEAST_EVIDENCE = 8


@dataclass(frozen=True)
class Fingerprint:
    """Hashes of the actions and rewards: of the whole log, and of a sample of its episodes.

    The sample is the episodes whose keys hash lowest, so it does not depend on the row order.
    """

    total: Hashes
    ids: Hashes
    contents: Hashes

    @classmethod
    def of(cls, batch: Batch, like: "Fingerprint | None" = None) -> "Fingerprint":
        """The batch's own sample, or else those of its episodes that `like` has sampled."""
        rows = pl.DataFrame([batch.frame["action"], batch.frame["reward"]])
        contents = np.add.reduceat(mix(stable_hash(rows) + batch.steps.view("u8")), batch.starts)
        total = mix(contents + batch.hashes if batch.has("episode") else contents).sum(
            keepdims=True
        )
        if like is not None:
            chosen = np.flatnonzero(np.isin(batch.hashes, like.ids))
        else:
            chosen = np.argpartition(batch.hashes, min(_SAMPLE, len(contents)) - 1)[:_SAMPLE]
        return cls(total, batch.hashes[chosen], contents[chosen])

    @classmethod
    def parse(cls, text: str) -> "Fingerprint | None":
        """The fingerprint that `text` records, or None if it is some other note."""
        try:
            words = np.frombuffer(b64decode(text.removeprefix(_VERSION), validate=True), "<u8")
        except ValueError:
            return None
        is_record = text.startswith(_VERSION) and len(words) % 2 == 1
        return cls(words[:1], words[1::2], words[2::2]) if is_record else None

    def text(self) -> str:
        words = np.append(self.total, np.column_stack([self.ids, self.contents]))
        return _VERSION + b64encode(words.astype("<u8").tobytes()).decode()

    def merge(self, other: "Fingerprint") -> "Fingerprint":
        ids, contents = np.append(self.ids, other.ids), np.append(self.contents, other.contents)
        lowest = np.lexsort((contents, ids))[:_SAMPLE]
        return Fingerprint(self.total + other.total, ids[lowest], contents[lowest])

    def overlaps(self, other: "Fingerprint") -> bool:
        """Whether the two logs are the same, or share episodes."""
        _, mine, theirs = np.intersect1d(self.ids, other.ids, return_indices=True)
        agree = self.contents[mine] == other.contents[theirs]
        is_shared = len(agree) >= _LEAST_EVIDENCE and agree.mean() >= _AGREEMENT
        return bool(self.total[0] == other.total[0] or is_shared)
