import csv
import json
import shutil
import zlib
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright

import loop
import site_builder
from loop.runlog.reader import read_log
from site_builder.pages.card import ShareCard
from tests.runlog.logs import FROZEN_LOG
from tests.site.runs import branching_run
from tests.tickets import CUES, PROMPT, PROMPT_WITH_EVERY_CUE, make_task, ticket_rows, write_csv


@pytest.fixture(scope="session")
def idle_plotly(tmp_path_factory):
    """A bundle that never draws, for tests of everything else: the real one takes seconds."""
    path = tmp_path_factory.mktemp("plotly") / "idle.js"
    path.write_text("window.Plotly = { react: () => new Promise(() => {}) };")
    return path


@pytest.fixture
def blank_cards(monkeypatch):
    """Drawing a card takes as long as the rest of a small build. test_sharing.py draws them."""
    monkeypatch.setattr("site_builder.pages.rendering.draw_card", lambda *_: ShareCard(b"card", []))


@pytest.fixture
def build(tmp_path, idle_plotly, blank_cards):
    """Shows rows, unless it is given a privacy option. `no_rows=None` is the default build."""

    def run(*sources, **options):
        defaults = {"out": tmp_path / "public", "plotly_js": idle_plotly}
        if "no_prompts" not in options:
            defaults["no_rows"] = False
        return site_builder.build(sources, **defaults | options)

    return run


@pytest.fixture
def runs(tmp_path):
    (tmp_path / "runs").mkdir()
    shutil.copy(FROZEN_LOG, tmp_path / "runs" / "real.jsonl")
    return tmp_path / "runs"


@pytest.fixture(scope="session")
def story(tmp_path_factory):
    """The page of the branching run, with the real Plotly."""
    folder = tmp_path_factory.mktemp("story")
    sources = branching_run(folder / "pets.jsonl"), FROZEN_LOG
    options = {"featured": sources[0], "no_rows": False, "base_url": "https://example.com/r"}
    return site_builder.build(sources, out=folder / "public", **options).pages[0]


@pytest.fixture(scope="session")
def comparisons(tmp_path_factory):
    """A comparison, and its settlement after two looks at 20 and 30 of the sheet's 40 rows."""
    folder = tmp_path_factory.mktemp("comparisons")
    held_out, pile = (
        [row | {"text": f"{row['text']} Quillfeather"} for row in ticket_rows(size, prefix)]
        for size, prefix in ((48, "h"), (200, "p"))
    )
    (better := folder / "better.md").write_text(PROMPT_WITH_EVERY_CUE)
    task, sheet = make_task(folder / "tickets", test=held_out), folder / "sheet.csv"
    with pytest.MonkeyPatch.context() as patch:
        # Other fixtures import this prompt, and the session's cache would remember that.
        patch.setenv("LOOP_CACHE_DIR", str(folder / "cache"))
        options = {"model": "local:words", "margin": 0.05, "out": folder / "v.jsonl"}
        log = loop.versus(task, b=better, **options).log
    loop.settle(log, pile=write_csv(folder / "pile.csv", pile), rows=40, out=sheet)
    truth = {row["text"]: row["topic"] for row in pile}
    with sheet.open(encoding="utf-8-sig") as file:
        filled = [row | {"topic": truth[row["text"]]} for row in csv.DictReader(file)]
    for size in (20, 30):
        settled = loop.settle(log, labels=write_csv(folder / "filled.csv", filled[:size]))
    return SimpleNamespace(comparison=log, settlement=settled.log, sheet=sheet)


def _biased_model(prompt, text):
    """It knows the cues that its prompt lists, is surer of some rows, and leans to billing."""
    cue = text.split()[0]
    topic = next(topic for topic, cues in CUES.items() if cue in cues)
    weights = {"billing": 3.0, "login": 1.0, "shipping": 1.0}
    weights[topic] *= (4 if cue in prompt else 2) + zlib.crc32(text.encode()) % 10 / 20
    chances = {label: weight / sum(weights.values()) for label, weight in weights.items()}
    return loop.Prediction(probabilities=chances, reply=f"I read {text}")


@pytest.fixture(scope="session")
def probable(tmp_path_factory):
    """An agent's run with a trial and examples, its calibration, and two rechecks."""
    folder = tmp_path_factory.mktemp("probable")
    task = make_task(folder / "tickets", ticket_rows(60), ticket_rows(24, "h"))
    model = {"model": _biased_model}
    run = loop.run(task, proposer="agent", max_iterations=2, out=folder / "run.jsonl", **model)
    ids = [row.id for row in read_log(run).metadata.rows["A"][:2]]
    edit = {"revised_prompt": PROMPT.replace("parcel", "parcel; courier; tracking")}
    edit |= {"rationale": "More cues.", "edit_summary": "More cues"}
    loop.tell(run, edit, trial=True, **model)
    for examples in (ids, ids[::-1]):
        loop.tell(run, edit | {"examples": examples}, **model)
    traffic = write_csv(folder / "traffic.csv", ticket_rows(90, "h")[60:])
    return SimpleNamespace(
        run=run,
        calibration=loop.calibrate(run, min_accuracy=0.6, out=folder / "calibration.jsonl").log,
        unpaired=loop.recheck(run, test=traffic, out=folder / "unpaired.jsonl", **model).log,
        recheck=loop.recheck(run, out=folder / "recheck.jsonl", **model).log,
    )


@pytest.fixture(scope="session")
def imported(tmp_path_factory):
    """GEPA's result for a prompt of two parts. Its winner merges the two edits before it."""
    folder = tmp_path_factory.mktemp("imported")
    seed = {"system": PROMPT, "style": "Be brief."}
    cues, kind = {"system": PROMPT_WITH_EVERY_CUE}, {"style": "Be kind to Zofia."}
    result = {
        "candidates": [seed, seed | cues, seed | kind, cues | kind],
        "parents": [[None], [0], [0], [1, 2]],
        "val_subscores": [{"0": score} for score in (0.2, 0.7, 0.4, 0.9)],
    }
    (source := folder / "result.json").write_text(json.dumps(result))
    task = make_task(folder / "tickets")
    return loop.import_run(source, task, model="local:words", out=folder / "gepa.jsonl")


@pytest.fixture(scope="module")
def browser(chromium):
    # Without these, drawing in software and Chromium's own toolbar cost more than the pages do.
    lean = ["--disable-gpu", "--disable-software-rasterizer"]
    lean += ["--disable-features=WebUIReloadButton,WebUIOmniboxPopup,WebUIOmniboxAimPopup"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=lean)


@pytest.fixture(scope="module")
def shared_tab(browser):
    return browser.new_page(permissions=["clipboard-read", "clipboard-write"])


@pytest.fixture
def visit(browser, shared_tab):
    """Opens a page, and fails the test on any console message or further request.

    A new tab takes a second, so only a test that gives settings gets one.
    """
    problems = []

    def note_request(request):
        # The preview's pages ask it whether they have changed.
        is_expected = request.is_navigation_request() or request.method == "HEAD"
        if not is_expected and not request.url.startswith(("blob:", "data:")):
            problems.append(request.url)

    def listen(page):
        for event, listener in (
            ("request", note_request),
            ("console", lambda message: problems.append(message.text)),
            ("pageerror", lambda error: problems.append(str(error))),
        ):
            page.on(event, listener)
            stack.callback(page.remove_listener, event, listener)

    def open_page(target, width=1280, scheme="light", **settings):
        page = stack.enter_context(browser.new_page(**settings)) if settings else shared_tab
        page.goto("about:blank")
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(media="screen", color_scheme=scheme)
        if settings:
            listen(page)
        page.goto(target if isinstance(target, str) else target.as_uri())
        return page

    with ExitStack() as stack:
        listen(shared_tab)
        yield open_page
    assert not problems
