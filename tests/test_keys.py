import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from offpolicy.hashing import mix, stable_hash
from offpolicy.keys import MISSING, KeyIndex

integers = st.one_of(st.integers(-3, 3), st.integers(-(2**63), 2**63 - 1))
keys = st.lists(st.tuples(integers, st.sampled_from(["", "a", "7", "007"])), min_size=1)


@given(keys, keys)
def test_codes_equal_a_dictionary(known, asked):
    known = list(dict.fromkeys(known))
    index = KeyIndex(pl.DataFrame(known, orient="row"))
    codes = index.codes(pl.DataFrame(asked + known, orient="row"))
    assert codes.tolist() == [
        known.index(key) if key in known else MISSING for key in asked + known
    ]


def test_keys_match_by_value_across_types():
    index = KeyIndex(pl.DataFrame({"key": [7, 3]}))
    for asked in (
        ["3", "007", "7"],
        [3.0, 3.5, 7.0],
        pl.Series(["3", "x", "7"], dtype=pl.Categorical),
    ):
        assert index.codes(pl.DataFrame({"key": asked})).tolist() == [1, MISSING, 0]


def test_the_mixer_is_splitmix64():
    # The generator's published first output for the seed 1234567.
    assert mix(np.array([1234567], dtype=np.uint64))[0] == 6457827717110365317


@given(
    st.lists(st.text(max_size=30).filter(lambda text: not text.lstrip("-").isdigit()), min_size=1)
)
def test_text_hashes_equal_a_loop_over_the_bytes(texts):
    def mixed(value):
        return int(mix(np.array([value], dtype=np.uint64))[0])

    def by_loop(data):
        state = mixed(len(data))
        for start in range(0, len(data), 8):
            state = mixed(state ^ int.from_bytes(data[start : start + 8], "little"))
        return mixed(state)

    assert stable_hash(pl.DataFrame({"key": texts})).tolist() == [
        by_loop(t.encode()) for t in texts
    ]


def test_hashes_are_blind_to_the_numeric_type():
    key = pl.Series([0, 5, 120])
    types = (pl.Int8, pl.UInt64, pl.Int128, pl.Float32, pl.Decimal(10, 2), pl.String)
    assert {tuple(stable_hash(key.cast(t).to_frame())) for t in types} == {
        tuple(mix(key.to_numpy().view("u8")))
    }


def test_keys_that_differ_beyond_64_bits_or_in_nanoseconds_hash_apart():
    wide = pl.Series(
        [n << 64 for n in range(1, 50)] + [10**24 + n for n in range(50)], dtype=pl.Int128
    )
    instants = pl.Series(range(99)).cast(pl.Datetime("ns"))
    spellings = pl.Series(["7", "07", "+7", "7.0", " 7"])
    for key in (wide, wide.cast(pl.Decimal(38, 0)), instants, spellings):
        assert len(set(stable_hash(key.to_frame()))) == len(key)
