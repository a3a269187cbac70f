"""The report in a real browser: offline, inert, and within its window."""

import os
import shutil

import polars as pl
import pytest

import offpolicy as op
from tests.report import browser, cases

# The boxes of text and charts that reach past the window, or over another one.
COLLISIONS = """(() => {
  const boxes = [...document.querySelectorAll("svg")].map(s => [s, s.getBoundingClientRect()]);
  const texts = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  const range = document.createRange();
  while (texts.nextNode()) {
    const node = texts.currentNode;
    range.selectNodeContents(node);
    if (node.data.trim()) boxes.push(...[...range.getClientRects()].map(box => [node, box]));
  }
  const overlap = (a, b) => Math.min(a.right, b.right) - Math.max(a.left, b.left) > 2
    && Math.min(a.bottom, b.bottom) - Math.max(a.top, b.top) > 3;
  return boxes.filter(([node, box], index) =>
    box.right > document.documentElement.clientWidth
    || boxes.slice(0, index).some(([other, its]) => overlap(box, its) && !other.contains(node))
  ).map(([node]) => node.textContent);
})()"""


@pytest.fixture(scope="module")
def tab(tmp_path_factory):
    chromium = shutil.which("chromium")
    if chromium is None:
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("no chromium on PATH")
    with browser.opened(chromium, tmp_path_factory.mktemp("profile")) as opened:
        yield opened


def saved(folder, text):
    path = folder / "report.html"
    path.write_text(text, encoding="utf-8")
    return path


@pytest.mark.parametrize("name", cases.NAMES)
def test_no_request_leaves_the_page(tab, tmp_path, name):
    path = saved(tmp_path, cases.page(name))
    tab.load(path)
    assert tab.requests() == [path.as_uri()]
    # A request that the page's own policy blocked would be logged.
    assert tab.seen("Log.entryAdded") == []
    assert tab.value("document.querySelectorAll('script, img, iframe').length") == 0


@pytest.mark.parametrize("width", [360, 700, 1200])
@pytest.mark.parametrize("name", cases.NAMES)
def test_nothing_overlaps_or_overflows(tab, tmp_path, name, width):
    tab.load(saved(tmp_path, cases.page(name)), width)
    assert tab.value(COLLISIONS) == []


def test_runs_that_are_seconds_apart_have_room_for_their_date(tab, tmp_path):
    later = pl.duration(seconds=pl.col("run").cast(pl.Int64))
    runs = cases.history("one").with_columns(pl.col("finished").min() + later)
    tab.load(saved(tmp_path, op.render_report(cases.evaluated("one")[0], history=runs)))
    assert tab.value(COLLISIONS) == []


def test_the_checks_notice_a_faulty_page(tab, tmp_path):
    faulty = '<img src="beacon.png"><p>one</p><p style="margin-top: -2em">two</p>'
    tab.load(saved(tmp_path, faulty))
    assert (tmp_path / "beacon.png").as_uri() in tab.requests()
    assert tab.value(COLLISIONS) == ["two"]


def test_users_text_is_shown_as_text(tab, tmp_path):
    tab.load(saved(tmp_path, cases.page("hostile")))
    assert tab.value("document.title") == cases.HOSTILE[:-2] + "\ufffd\ufffd"
    assert "$x^$" in tab.value("document.querySelector('figure svg').textContent")
