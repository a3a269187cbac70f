"""Every code block of the README and the docs runs, and every relative link leads somewhere."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path
from urllib.parse import unquote

import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
FENCED = re.compile(r"^([ \t]*)```(\w*)[^\n]*\n(.*?)^\1```", re.MULTILINE | re.DOTALL)
NOT_CODE = {"text", "toml", "json", "csv"}
BENCHMARK = re.compile(r"^python -m benchmarks(.*\\\n)*.*$", re.MULTILINE)
LINK = re.compile(r"\]\(([^)\s]+)[^)]*\)|^\[[^\]]+\]:\s+(\S+)", re.MULTILINE)


def program(page):
    """A script that runs the page's blocks in order. Its Python blocks share their names."""
    text = page.read_text(encoding="utf-8")
    lines = ["import subprocess", "names = {'__name__': '__main__'}"]
    for block in FENCED.finditer(text):
        language, code = block[2], textwrap.dedent(block[3])
        # Blank lines in front make errors name the page's own line.
        placed = "\n" * text.count("\n", 0, block.start(3)) + code
        assert language in {"python", "sh", *NOT_CODE}, f"{page.name}: mark this block:\n{code}"
        if language == "python":
            lines.append(f"exec(compile({placed!r}, {str(page)!r}, 'exec'), names)")
        elif language == "sh" and not (
            page.name == "README.md" and code.startswith("python3 -m venv")
        ):
            shell = ["bash", "-euo", "pipefail", "-c", BENCHMARK.sub("", placed), page.name]
            lines.append(f"assert not subprocess.call({shell!r}), 'a shell block failed'")
    return "\n".join(lines)


def run(page, folder):
    shutil.copytree(ROOT / "data", folder / "data")
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    return subprocess.run(
        [sys.executable, "-c", program(page)],
        cwd=folder,
        env=os.environ | {"PATH": path, "MPLBACKEND": "agg"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=600,
    )


def prose(page):
    return FENCED.sub("", page.read_text(encoding="utf-8"))


def anchors(page):
    """The names that GitHub gives to a page's headings."""
    headings = re.findall(r"^#+ +(.*?) *$", prose(page), re.MULTILINE)
    names = [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]
    return {f"{name}-{n}" if n else name for name in names for n in range(names.count(name))}


def broken_links(page):
    text = re.sub(r"`[^`\n]*`", "", prose(page))
    for link in (inline or reference for inline, reference in LINK.findall(text)):
        path, _, anchor = unquote(link).partition("#")
        target = page.parent / path if path else page
        if re.match(r"\w+:", link):
            continue
        if not target.exists() or (
            anchor and target.suffix == ".md" and anchor not in anchors(target)
        ):
            yield link


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_block_runs(page, tmp_path):
    done = run(page, tmp_path)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_link_resolves(page):
    assert list(broken_links(page)) == []


@pytest.mark.parametrize(
    ("block", "passes"),
    [
        ("```python\nassert x == 1 and open('made').read()\n```", True),
        ("```sh\npython -m benchmarks.solve\n```", True),
        ("```python\nassert x == 2\n```", False),
        ("- item\n\n  ```sh\n  false | cat\n  true\n  ```", False),
        ("```sh\npython -m benchmarks.solve\nfalse\n```", False),
    ],
)
def test_blocks_run_in_order_and_a_faulty_one_is_noticed(tmp_path, block, passes):
    page = tmp_path / "page.md"
    page.write_text(f"```python\nx = 1\n```\n```sh\nls data > made\n```\n{block}\n")
    assert (run(page, tmp_path).returncode == 0) == passes


def test_a_broken_link_is_noticed(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# With γ = 1\n[a](#with-γ--1) [`b`](page.md#none) [c](gone.md)", encoding="utf-8"
    )
    assert list(broken_links(page)) == ["page.md#none", "gone.md"]
