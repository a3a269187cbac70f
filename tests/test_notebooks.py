"""The notebooks run from their own folder, cleanly, and are stored without outputs."""

import shutil
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient
from traitlets.config import Config

ROOT = Path(__file__).parents[1]


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebook_runs_and_shows_its_plots(path, tmp_path_factory):
    notebook = nbformat.read(path, as_version=4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)

    root = tmp_path_factory.mktemp("book")
    shutil.copytree(ROOT / "data", root / "data")
    (root / "notebooks").mkdir()
    # Socket files, because kernels that start at the same time can pick the same ports.
    config = Config(KernelManager={"transport": "ipc", "ip": str(root / "kernel")})
    resources = {"metadata": {"path": root / "notebooks"}}
    NotebookClient(notebook, timeout=300, config=config, resources=resources).execute()

    outputs = [output for cell in cells for output in cell.outputs]
    assert any("image/png" in output.get("data", {}) for output in outputs)
    assert not [output.text for output in outputs if "Warning" in output.get("text", "")]
