"""Imports run one way, public names are typed, and quick commands load only what they need."""

import ast
import subprocess
import sys
from pathlib import Path
from typing import get_args

import pytest

import offpolicy
from offpolicy.estimators import ESTIMATORS, EstimatorName
from tests.imports import COMPUTED, circle, import_graph, layer_faults, part_of, sources_in

# A part imports only from itself and from the layers below its own.
LAYERS = [
    {"__main__"},
    {"cli"},
    {"__init__"},
    {"jobs"},
    {"commands", "converters", "policies"},
    {"evaluation"},
    {"markov"},
    {"tabular"},
    {"report", "estimators", "audits"},
    {"learners"},
    {"inference"},
    {"sums"},
    {"policy"},
    {"features"},
    {"logs"},
    {"cache", "expr"},
    {"files"},
    {"hashing", "parallel", "result"},
    {"cluster", "compiled", "forking", "keys"},
    {"errors"},
    {"arrays", "printing", "progress", "roles", "urls", "version"},
]
PACKAGE = Path(offpolicy.__file__).parent
SAMPLE = dict.fromkeys(["p.__init__", "p.high.__init__", "p.high.top", "p.low.__init__"], "")
SAMPLE_LAYERS = [{"__init__"}, {"high"}, {"low"}]


@pytest.fixture(scope="module")
def graph():
    return import_graph(sources_in(PACKAGE))


def test_imports_run_down_the_layers(graph):
    # The root computes the names that it loads from its own imports, which are checked.
    assert layer_faults(graph, LAYERS) == [f"offpolicy imports {COMPUTED}"]
    assert set().union(*LAYERS) == set(map(part_of, graph))


def test_no_modules_import_each_other(graph):
    assert circle(graph) == []


@pytest.mark.parametrize(
    ("text", "imported"),
    [
        ("import p.high.top as top", "p.high.top"),
        ("import os, p.high as high", "p.high"),
        ("import p", "p"),
        ("import p as op\nop.evaluate", "p"),
        ("import p.low\np.evaluate", "p"),
        ("from p import evaluate", "p"),
        ("from p import *", "p"),
        ("from p import high", "p.high"),
        ("from p.high import top", "p.high.top"),
        ("from p.high.top import name", "p.high.top"),
        ("from .. import high", "p.high"),
        ("from ..high.top import name", "p.high.top"),
        ("def late():\n    from p.high import name", "p.high"),
        ("if TYPE_CHECKING:\n    from p.high import Name", "p.high"),
        ("importlib.import_module('p.high.top')", "p.high.top"),
        ("import_module('..high', __package__)", "p.high"),
        ("from importlib import import_module as load\nload(name='p.high')", "p.high"),
        ("__import__('p.high')", "p.high"),
        ("import_module(f'p.{name}')", COMPUTED),
    ],
)
def test_the_checker_sees_every_kind_of_import(text, imported):
    graph = import_graph(SAMPLE | {"p.low.sample": text})
    assert layer_faults(graph, SAMPLE_LAYERS) == [f"p.low.sample imports {imported}"]


def test_the_checker_passes_imports_from_below_and_from_outside():
    text = "import os, pandas.io\nfrom p import low\nfrom . import top\nimport_module('json')"
    graph = import_graph(SAMPLE | {"p.high.sample": text})
    assert graph["p.high.sample"] == {"p.low", "p.high.top"}
    assert (layer_faults(graph, SAMPLE_LAYERS), circle(graph)) == ([], [])


def test_the_checker_sees_a_part_in_no_layer_and_an_import_within_one():
    graph = import_graph(SAMPLE | {"p.new.__init__": "from p import low"})
    assert layer_faults(graph, SAMPLE_LAYERS) == ["new is in no layer"]
    assert layer_faults(graph, [*SAMPLE_LAYERS[:2], {"low", "new"}]) == ["p.new imports p.low"]


def test_the_checker_sees_a_circle_within_a_folder():
    ring = {
        "p.low.a": "from .b import name",
        "p.low.b": "def late():\n    from p.low import c",
        "p.low.c": "if TYPE_CHECKING:\n    import p.low.a as a",
    }
    assert set(circle(import_graph(SAMPLE | ring))) == set(ring)


def test_every_name_that_type_checkers_see_is_public_and_loads():
    body = ast.parse((PACKAGE / "__init__.py").read_text("utf-8")).body
    typed = next(node for node in body if isinstance(node, ast.If))
    names = {alias.name for node in typed.body for alias in node.names}
    assert {"evaluate", "plot", "expr"} < names < set(offpolicy.__all__)
    for name in offpolicy.__all__:
        assert getattr(offpolicy, name).__name__.rpartition(".")[2] == name


def test_the_type_of_an_estimators_name_lists_them_all():
    assert list(get_args(EstimatorName)) == list(ESTIMATORS)


def test_a_misspelt_estimator_fails_a_users_type_check(tmp_path):
    pytest.importorskip("mypy")
    lines = [
        "import offpolicy as op",
        "from offpolicy.policy.kinds import PolicyKind",
        "kind: PolicyKind",
        "op.scan_logs('log.csv', behavior=kind)",
        "op.scan_logs('log.csv', behavior=op.Policy('old.csv'))",
        "op.evaluate('log.csv', 'new.csv', estimators=['wis']).report('new.html')",
        "op.evaluate('log.csv', 'new.csv', estimators=['wiss'])",
    ]
    (tmp_path / "user.py").write_text("\n".join(lines))
    # From the project's folder, mypy finds the package and the cache of its own last run.
    command = [sys.executable, "-m", "mypy", tmp_path / "user.py"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=PACKAGE.parent, check=False)
    errors = [line for line in done.stdout.splitlines() if ": error:" in line]
    assert len(errors) == 1, done.stdout + done.stderr
    assert f"user.py:{len(lines)}:" in errors[0]
    assert "wiss" in errors[0]


def test_help_loads_neither_polars_nor_numpy():
    script = (
        "import sys; from offpolicy.cli.app import COMMANDS, run; "
        "[run([name, '--help']) for name in COMMANDS]; "
        "assert not {'polars', 'numpy'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", script], check=True, cwd=PACKAGE.parent)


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
