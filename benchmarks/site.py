"""How soon a page reaches its first edit and answers, its size, its build times, and the diff."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from statistics import median

import plotly.graph_objects as go
from playwright.sync_api import Browser, Playwright, ViewportSize, sync_playwright

from benchmarks.made_up_runs import MadeUpRun
from benchmarks.report import DEFAULT_RUN, within
from loop.runlog.reader import read_log
from loop.runlog.records import SPLITS
from site_builder.diffs.layout import prompt_diff
from site_builder.pages.run.scores import Scores
from site_builder.sources import FEATURED

_PAINT = "performance.getEntriesByName('first-contentful-paint')[0]?.startTime"
# The words on view before the first changed word of a prompt, and how far down that word ends.
FIRST_EDIT = """() => {
  const change = [...document.querySelectorAll("ins, del")].find((node) => node.checkVisibility());
  const walker = document.createTreeWalker(document.body, NodeFilter.SHOW_TEXT);
  let words = 0;
  while (walker.nextNode() && !change.contains(walker.currentNode)) {
    const { data, parentElement } = walker.currentNode;
    if (!parentElement.checkVisibility()) continue;
    words += data.split(/\\s+/).filter((word) => /[\\p{L}\\p{N}]/u.test(word)).length;
  }
  return { words, top: change.getClientRects()[0].bottom + scrollY };
}"""
# Chromium reports only tasks of 50 ms or more.
_WATCH_TASKS = """window.longestTask = 0;
new PerformanceObserver((tasks) => {
  for (const task of tasks.getEntries()) longestTask = Math.max(longestTask, task.duration);
}).observe({ type: "longtask", buffered: true });"""
# From the click to the end of the frame that shows it.
_STEP = """() => new Promise((resolve) => {
  const started = performance.now();
  document.getElementById("next").click();
  requestAnimationFrame(() => setTimeout(() => resolve(performance.now() - started)));
})"""
_STEPS, _VISITS, _IDLE_MS = 3, 3, 2000
# A third of the 37.6 s that version 0.2 took on the machine of docs/benchmarks.md.
_LARGE_BUILD_SECONDS = 12.5
_LOGS = 20
SCREEN: ViewportSize = {"width": 1280, "height": 800}


def launch(playwright: Playwright) -> Browser:
    chromium = os.environ.get("CHROMIUM") or shutil.which("chromium")
    return playwright.chromium.launch(executable_path=chromium)


def processor_seconds(source: Path, out: Path) -> float:
    """Of one build that shows everything, in a process of its own."""
    command = [sys.executable, "-m", "site_builder", "build", source, "--rows", "--out", out]
    one_thread = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    before = os.times()
    subprocess.run(list(map(str, command)), check=True, capture_output=True, env=one_thread)
    after = os.times()
    return sum(after[2:4]) - sum(before[2:4])


def rebuild(scratch: Path) -> bool:
    (runs := scratch / "runs").mkdir()
    for seed in range(_LOGS):
        MadeUpRun(rows=480, labels=5, edits=6, seed=seed).write(runs / f"{seed}.jsonl")
    full = processor_seconds(runs, scratch / "many")
    MadeUpRun(rows=480, labels=5, edits=6, seed=_LOGS).write(runs / "0.jsonl")
    again = processor_seconds(runs, scratch / "many")
    name = f"Rebuild of one log in {_LOGS}, {again:.1f} s against {full:.1f} s"
    return within(name, again / full, 0.2, "times")


def build(name: str, log: Path, out: Path, megabytes: float, seconds: float) -> Iterator[bool]:
    took = processor_seconds(log, out)
    yield within(f"Build, {name}", took, seconds, "s")
    size = (out / FEATURED).stat().st_size / 1e6
    yield within(f"Page, {name}", size, megabytes, "MB")


def first_paint(browser: Browser, path: Path) -> float:
    with browser.new_context(viewport=SCREEN) as context:
        page = context.new_page()
        page.goto(path.as_uri())
        return float(page.wait_for_function(_PAINT).json_value())


def paint_against_plotly(browser: Browser, page: Path, plain: Path) -> bool:
    scores = Scores(read_log(DEFAULT_RUN))
    go.Figure([go.Scatter(name=split, y=scores.series(split)) for split in SPLITS]).write_html(
        plain
    )
    pairs = [(first_paint(browser, page), first_paint(browser, plain)) for _ in range(5)]
    ours, theirs = map(median, zip(*pairs, strict=True))
    name = f"First paint, {ours:.0f} ms against {theirs:.0f} ms for fig.write_html"
    return within(name, ours / theirs, 0.2, "times")


def visit(browser: Browser, path: Path) -> dict[str, float]:
    """Opens the page, lets it idle and steps the player, without touching the chart."""
    with browser.new_context(viewport=SCREEN) as context:
        page = context.new_page()
        page.add_init_script(_WATCH_TASKS)
        page.goto(path.as_uri())
        page.wait_for_timeout(_IDLE_MS)
        measured: dict[str, float] = page.evaluate(FIRST_EDIT)
        measured["step"] = max(page.evaluate(_STEP) for _ in range(_STEPS))
        return measured | {"task": page.evaluate("longestTask")}


def reading(name: str, browser: Browser, path: Path) -> Iterator[bool]:
    visits = [visit(browser, path) for _ in range(_VISITS)]
    for key, title, target, unit in (
        ("words", "Before the first changed word", 299, "words"),
        ("top", "Position of the first changed word", 1000, "px"),
        ("task", "Longest task before the chart is used", 200, "ms"),
        ("step", "Slowest step of the player", 100, "ms"),
    ):
        yield within(f"{title}, {name}", median(seen[key] for seen in visits), target, unit)


def total_rewrite() -> bool:
    run = MadeUpRun()
    before, after = (run.prose(5000)[:20_000] for _ in range(2))
    started = time.perf_counter()
    prompt_diff(before, after)
    return within("Diff of a 20,000-character rewrite", time.perf_counter() - started, 2, "s")


def main() -> int:
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as playwright:
        scratch = Path(folder)
        out, page = scratch / "site", scratch / "site" / FEATURED
        browser = launch(playwright)
        name = DEFAULT_RUN.stem
        met = [*build(name, DEFAULT_RUN, out, 1.2, 2), *reading(name, browser, page)]
        met += [paint_against_plotly(browser, page, scratch / "plain.html"), total_rewrite()]
        for labels in (10, 77):
            log = MadeUpRun(rows=5000, labels=labels, edits=30).write(scratch / "large.jsonl")
            name = f"5,000 rows, 30 iterations, {labels} labels"
            met += [*build(name, log, out, 8, _LARGE_BUILD_SECONDS), *reading(name, browser, page)]
        met.append(rebuild(scratch))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
