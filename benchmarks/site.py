"""The page's size, build time and first paint, and the diff's worst case."""

import os
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import plotly.graph_objects as go
from playwright.sync_api import Browser, sync_playwright

from benchmarks.made_up_runs import MadeUpRun
from benchmarks.report import DEFAULT_RUN, seconds_for, within
from loop.runlog.reader import read_log
from loop.runlog.records import SPLITS
from site_builder.diffs.words import word_diff

_PAINT = "performance.getEntriesByName('first-contentful-paint')[0]?.startTime"


def build(name: str, log: Path, out: Path, megabytes: float, seconds: float) -> Iterator[bool]:
    took = seconds_for("site_builder", "build", log, "--out", out)
    yield within(f"Build, {name}", took, seconds, "s")
    size = (out / "projects" / "loop-replay.html").stat().st_size / 1e6
    yield within(f"Page, {name}", size, megabytes, "MB")


def first_paint(browser: Browser, path: Path) -> float:
    with browser.new_context(viewport={"width": 1280, "height": 800}) as context:
        page = context.new_page()
        page.goto(path.as_uri())
        return float(page.wait_for_function(_PAINT).json_value())


def paint_against_plotly(page: Path, plain: Path) -> bool:
    steps = read_log(DEFAULT_RUN).iterations
    curves = [go.Scatter(name=s, y=[step.scores[s].macro_f1 for step in steps]) for s in SPLITS]
    go.Figure(curves).write_html(plain)
    with sync_playwright() as playwright:
        chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
        browser = playwright.chromium.launch(executable_path=chromium)
        pairs = [(first_paint(browser, page), first_paint(browser, plain)) for _ in range(5)]
    ours, theirs = map(median, zip(*pairs, strict=True))
    name = f"First paint, {ours:.0f} ms against {theirs:.0f} ms for fig.write_html"
    return within(name, ours / theirs, 0.2, "times")


def total_rewrite() -> bool:
    run = MadeUpRun()
    before, after = (run.prose(5000)[:20_000] for _ in range(2))
    started = time.perf_counter()
    word_diff(before, after)
    return within("Diff of a 20,000-character rewrite", time.perf_counter() - started, 2, "s")


def main() -> int:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        met = list(build("default run", DEFAULT_RUN, scratch / "default", 2.5, 2))
        page = scratch / "default" / "projects" / "loop-replay.html"
        met += [paint_against_plotly(page, scratch / "plain.html"), total_rewrite()]
        for labels in (10, 77):
            log = MadeUpRun(rows=5000, labels=labels, edits=30).write(scratch / "large.jsonl")
            met += build(
                f"5,000 rows, 30 iterations, {labels} labels", log, scratch / "large", 8, 30
            )
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
