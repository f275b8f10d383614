import csv
import shutil
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
from playwright.sync_api import sync_playwright

import loop
import site_builder
from tests.runlog.logs import FROZEN_LOG
from tests.site.runs import branching_run
from tests.tickets import PROMPT_WITH_EVERY_CUE, make_task, ticket_rows, write_csv


@pytest.fixture(scope="session")
def idle_plotly(tmp_path_factory):
    """A bundle that never draws, for tests of everything else: the real one takes seconds."""
    path = tmp_path_factory.mktemp("plotly") / "idle.js"
    path.write_text("window.Plotly = { react: () => new Promise(() => {}) };")
    return path


@pytest.fixture
def blank_cards(monkeypatch):
    """Drawing a card takes as long as the rest of a small build. test_sharing.py draws them."""
    monkeypatch.setattr("site_builder.pages.rendering.draw_card", lambda *_: b"card")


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
    log = loop.versus(task, b=better, model="local:words", margin=0.05, out=folder / "v.jsonl").log
    loop.settle(log, pile=write_csv(folder / "pile.csv", pile), rows=40, out=sheet)
    truth = {row["text"]: row["topic"] for row in pile}
    with sheet.open(encoding="utf-8-sig") as file:
        filled = [row | {"topic": truth[row["text"]]} for row in csv.DictReader(file)]
    for size in (20, 30):
        settled = loop.settle(log, labels=write_csv(folder / "filled.csv", filled[:size]))
    return SimpleNamespace(comparison=log, settlement=settled.log, sheet=sheet)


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
