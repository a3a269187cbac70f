"""Imports run one way, and the quick commands load nothing that they do not need."""

import ast
import subprocess
import sys
from pathlib import Path

import offpolicy

LAYERS = [
    {"cli", "__main__"},
    {"jobs"},
    {"report"},
    {"commands", "converters", "policies"},
    {"evaluation"},
    {"tabular"},
    {"estimators"},
    {"learners"},
    {"inference"},
    {"sums"},
    {"logs", "policy"},
    {"cache", "expr"},
    {"files"},
]
PACKAGE = Path(offpolicy.__file__).parent


def depth(name):
    return next((n for n, layer in enumerate(LAYERS) if name in layer), len(LAYERS))


def imported_parts(path):
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("offpolicy."):
            yield node.module.split(".")[1]


def test_no_module_imports_from_a_layer_above():
    upward = [
        (str(path), imported)
        for path in PACKAGE.rglob("*.py")
        if path != PACKAGE / "__init__.py"
        for imported in imported_parts(path)
        if depth(imported) < depth(path.relative_to(PACKAGE).parts[0].removesuffix(".py"))
    ]
    assert upward == []


def test_every_public_name_loads():
    assert all(getattr(offpolicy, name) is not None for name in offpolicy.__all__)


def test_evaluating_loads_no_heavy_library():
    script = (
        "import sys, offpolicy as op; op.evaluate('data/commute.parquet', 'data/policy.csv'); "
        "print(*{'numba', 'matplotlib', 'pandas', 'pydantic', 'scipy.stats'} & set(sys.modules))"
    )
    done = subprocess.run(
        [sys.executable, "-c", script],
        capture_output=True,
        check=True,
        cwd=Path(__file__).parents[1],
    )
    assert done.stdout.strip() == b""
