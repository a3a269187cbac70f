"""A 64-bit hash of keys that never changes, for folds, buckets and partitions.

Polars' own hash may change between versions, which would move episodes between folds.
"""

import numpy as np
import polars as pl

from offpolicy.arrays import Hashes
from offpolicy.keys import GOLDEN_RATIO, plain_type

_LOW_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], dtype=np.uint64)


def mix(values: Hashes) -> Hashes:
    """SplitMix64's output function: a bijection in which every bit affects every other."""
    mixed = values + GOLDEN_RATIO
    mixed ^= mixed >> np.uint64(30)
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def stable_hash(keys: pl.DataFrame) -> Hashes:
    """One hash for each row. A whole number hashes alike in every type, text included."""
    hashes = np.zeros(keys.height, dtype=np.uint64)
    for column in keys:
        hashes = mix(hashes ^ _as_words(column))
    return hashes


def _as_words(column: pl.Series) -> Hashes:
    dtype = column.dtype
    if isinstance(dtype, pl.Datetime):
        nanoseconds = _integer_words(column.dt.nanosecond() % 1000)
        return _integer_words(column.dt.epoch("us")) + nanoseconds * GOLDEN_RATIO
    if plain_type(dtype) in (pl.Int64, pl.Boolean, pl.Null) or dtype.is_temporal():
        return _integer_words(column.to_physical())
    if not dtype.is_numeric():
        column = column.bin.encode("hex") if dtype == pl.Binary else column.cast(pl.String)
    whole = column.cast(pl.Int64, strict=False)
    if whole.null_count() == len(whole):
        return _other_words(column)
    is_whole = whole.cast(column.dtype).eq_missing(column).to_numpy()
    if is_whole.all():
        return _integer_words(whole)
    return np.where(is_whole, _integer_words(whole), _other_words(column))


def _integer_words(column: pl.Series) -> Hashes:
    return column.cast(pl.Int64).fill_null(0).to_numpy().view("u8")


def _other_words(column: pl.Series) -> Hashes:
    """Words for what is no 64-bit integer: a float's bits, or else the hash of its text."""
    if column.dtype.is_float():
        return column.cast(pl.Float64).fill_null(0).to_numpy().view("u8")
    words = _hash_text(column.cast(pl.String).fill_null(""))
    return np.where(column.is_null(), np.uint64(0), words) if column.has_nulls() else words


def _hash_text(text: pl.Series) -> Hashes:
    """Mixes in the length and then the UTF-8 bytes, eight at a time, for all rows at once."""
    lengths = text.str.len_bytes().to_numpy().astype(np.int64)
    joined = text.str.join("").cast(pl.Binary).item() + bytes(8)
    word_at = np.ndarray(len(joined) - 7, dtype="<u8", buffer=joined, strides=1)
    offsets, hashes = np.cumsum(lengths) - lengths, mix(lengths.view("u8"))
    for _ in range(int(lengths.min(initial=1 << 62)) // 8 if len(lengths) else 0):
        hashes = mix(hashes ^ word_at[offsets])
        offsets += 8
        lengths -= 8
    rows = np.flatnonzero(lengths)
    offsets, lengths = offsets[rows], lengths[rows]
    while len(rows):
        hashes[rows] = mix(
            hashes[rows] ^ (word_at[offsets] & _LOW_BYTES.take(lengths, mode="clip"))
        )
        more = np.flatnonzero(lengths > 8)
        rows, offsets, lengths = rows[more], offsets[more] + 8, lengths[more] - 8
    return hashes
