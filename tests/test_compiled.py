from concurrent.futures import ThreadPoolExecutor

import offpolicy as op
from benchmarks.solve import model_table
from offpolicy import compiled


def test_a_kernel_compiles_where_no_cache_can_be_kept():
    # Numba finds no place for the cache of a function without a file, as on a read-only disk.
    assert compiled.compiled(eval("lambda number: number + 1"))(1) == 2


def test_neither_threads_nor_concurrent_callers_change_a_value(monkeypatch):
    model = op.Model(model_table(3000, "slow"), gamma=0.99)
    alone = op.solve(model).values
    monkeypatch.setattr(compiled, "_WORK_PER_THREAD", 1)
    with ThreadPoolExecutor(3) as pool:
        assert all(solution.values.equals(alone) for solution in pool.map(op.solve, [model] * 3))
