import json
from pathlib import Path

import pytest
from playwright.sync_api import expect

from loop.runlog.reader import read_log
from site_builder.serve import serving
from tests.runlog.logs import EVAL_RUN, FROZEN_LOG, records_of, rows, save, write_run

AXE = Path(__file__).parents[2] / "node_modules" / "axe-core" / "axe.min.js"
LOG = read_log(FROZEN_LOG)
HOSTILE = "<label></script><!--<b>{{x}}\"'&amp;中😉"
OPEN_ALL = "document.querySelectorAll('details').forEach((details) => (details.open = true))"
OVERFLOW = "document.documentElement.scrollWidth - innerWidth"
SHIFTS = """() => new Promise((resolve) => {
  new PerformanceObserver((list) => resolve(list.getEntries().reduce((sum, e) => sum + e.value, 0)))
    .observe({ type: "layout-shift", buffered: true });
  setTimeout(() => resolve(0), 300);
})"""


@pytest.fixture
def replay(build):
    return build(FROZEN_LOG).pages[0]


def shows(page, iteration):
    expect(page.locator(".step:visible")).to_have_id(f"iteration-{iteration}")


def test_plotly_takes_the_drawings_place_under_a_sub_path(tmp_path, build, visit):
    build(FROZEN_LOG, out=tmp_path / "a" / "b", plotly_js=None)
    with serving(tmp_path, 0) as address:
        page = visit(f"{address}a/b/projects/runs/log-1.html")
        page.wait_for_selector("[data-chart=length].drawn")
        assert page.evaluate(SHIFTS) < 0.001
        for part in ("h1", ".provenance", "#chart-scores", ".design"):
            expect(page.locator(part)).to_be_in_viewport(ratio=1)
        traces = page.evaluate("document.querySelector('.live').data.map((t) => [t.name, t.y])")
        assert dict(traces)["C"] == [step.scores["C"].macro_f1 for step in LOG.iterations]
        drawn, live = (
            page.locator(f"#chart-scores {layer} .point").last.bounding_box()
            for layer in (".static", ".live")
        )
        assert (live["x"], live["y"]) == pytest.approx((drawn["x"], drawn["y"]), abs=2)
        page.mouse.click(live["x"] + 4, live["y"] + 4)
        shows(page, 2)
        assert page.locator(".modebar-btn").count() == 0
        page.get_by_role("link", name="All runs").click()
        page.get_by_role("link", name="featured run").click()
        expect(page).to_have_url(f"{address}a/b/projects/loop-replay.html")


def test_the_player_works_by_keyboard_before_plotly_draws(replay, visit):
    page = visit(replay)
    shows(page, 1)
    page.keyboard.press("ArrowRight")
    shows(page, 2)
    assert page.url.endswith("#iteration-2")
    page.get_by_label("Previous iteration").press("Enter")
    shows(page, 1)
    page.get_by_role("slider").press("Home")
    shows(page, 0)
    for iteration in (1, 2, 1):
        page.go_back()
        shows(page, iteration)
    assert page.locator(".drawn").count() == 0


def test_a_link_opens_its_iteration(replay, visit):
    page = visit(f"{replay.as_uri()}#iteration-2")
    expect(page.locator("#iteration-2 h3")).to_be_in_viewport()
    page.locator(".origins a").first.click()
    expect(page.locator("#iteration-0 h3")).to_be_in_viewport()


def test_auto_play_pauses_and_stops_at_the_end(replay, visit):
    page = visit(f"{replay.as_uri()}#iteration-2")
    page.clock.install()
    play = page.locator("#play")
    play.click()
    shows(page, 0)
    play.click()
    page.clock.run_for(9000)
    shows(page, 0)
    play.click()
    page.clock.run_for(9000)
    shows(page, 2)
    expect(play).to_have_text("Play")


def test_the_details_are_the_logs_own(replay, visit):
    page, step = visit(replay, permissions=["clipboard-read", "clipboard-write"]), LOG.iterations[1]
    page.evaluate(OPEN_ALL)
    expect(page.locator('[data-request="1"]')).not_to_be_empty()
    assert page.locator('[data-request="1"]').text_content() == step.proposer_request
    expect(page.locator('#iteration-1 [data-moved="A"] li').first).to_be_visible()
    page.locator("#iteration-1 [data-side-by-side]").click()
    expect(page.locator("#iteration-1 .sides > :last-child ins").first).to_be_visible()
    page.locator("#copy").click()
    expect(page.locator("#copied")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == step.prompt
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the log").click()
    assert download.value.path().read_bytes() == FROZEN_LOG.read_bytes()


def test_the_grid_is_searchable(replay, visit):
    page, row = visit(replay), LOG.metadata.rows["C"][3]
    expect(page.locator("#row-count")).to_have_text("1 to 10 of 50")
    page.get_by_label("Search").fill(row.text[:60].upper())
    expect(page.locator("#grid tbody tr")).to_have_count(1)
    is_right = [s.predictions["C"]["category"][3] == row.labels["category"] for s in LOG.iterations]
    expect(page.locator("#grid td")).to_have_class(["right" if r else "wrong" for r in is_right])


@pytest.mark.parametrize("medium", ["no scripts", "print"])
def test_everything_that_matters_reads_without_the_player(replay, visit, medium):
    page = visit(replay, java_script_enabled=medium == "print")
    if medium == "print":
        page.emulate_media(media="print")
        expect(page.get_by_label("Scores by iteration")).to_be_visible()
    expect(page.locator("h1")).to_contain_text("95% interval")
    expect(page.locator("#chart-scores .static")).to_have_css("opacity", "1")
    for step in LOG.iterations[1:]:
        article = page.locator(f"#iteration-{step.iteration}")
        expect(article.locator("ins").first).to_be_visible()
        expect(article.locator(".scores")).to_contain_text(f"{step.scores['C'].macro_f1:.3f}")
    expect(page.locator("button:visible")).to_have_count(0)


def test_text_from_a_log_stays_text(tmp_path, build, visit):
    table = rows(labels=(HOSTILE, "x" * 120))
    table["A"][0]["text"] = HOSTILE
    edit = dict.fromkeys(("prompt", "rationale", "edit_summary", "proposer_request"), HOSTILE)
    notes = dict.fromkeys(("model", "task", "test_note", "model_note", "credit"), HOSTILE)
    steps = {"A": [0, 1], "B": [0]}, edit | {"A": [1], "failures_read": ["A0"]}
    log = write_run(tmp_path / "<label><!-- #?%.jsonl", *steps, table=table, **notes)
    page = visit(build(log, plotly_js=None).pages[1], width=375)
    page.locator("tbody a").click()
    page.wait_for_selector("[data-chart=length].drawn")
    page.evaluate(OPEN_ALL)
    for part in (
        ".current h3",
        "blockquote",
        ".current ins",
        "[data-request]",
        ".row-text",
        ".origins",
    ):
        expect(page.locator(part).first).to_contain_text(HOSTILE)
    page.locator("#chart-scores .live .point").last.hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text(HOSTILE)
    assert page.evaluate(OVERFLOW) == 0


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 375)])
def test_no_accessibility_violation_and_no_sideways_scroll(build, visit, scheme, width):
    if not AXE.exists():
        pytest.skip("axe-core is not installed; run `npm install --no-package-lock`")
    for path in build(FROZEN_LOG, EVAL_RUN, plotly_js=None).pages[1:]:
        page = visit(path, width=width, color_scheme=scheme)
        if path.stem == "log-1":
            page.wait_for_selector("[data-chart=length].drawn")
        page.evaluate(OPEN_ALL)
        page.evaluate(AXE.read_text(encoding="utf-8"))
        violations = page.evaluate("axe.run()")["violations"]
        assert [(v["id"], v["nodes"][0]["html"]) for v in violations] == []
        assert page.evaluate(OVERFLOW) == 0


@pytest.mark.parametrize(
    ("lines", "says"),
    [(1, "Nothing is measured yet"), (2, "no edit has been scored"), (3, "No detectable change")],
)
def test_a_torn_log_shows_what_it_has(tmp_path, build, visit, lines, says):
    records = records_of(FROZEN_LOG)
    with (path := save(tmp_path / "run.jsonl", records[:lines])).open("a") as file:
        file.write(json.dumps(records[lines])[:40])
    page = visit(build(path).pages[0])
    expect(page.locator("h1")).to_contain_text(says)
    expect(page.locator(".provenance")).to_contain_text("unfinished, with a torn last line")


@pytest.mark.parametrize(
    ("name", "says", "never"),
    [
        ("claude_run", "from 0.888 to 0.863", "mock"),
        ("dry_run", "mock run", "+0.424"),
        ("ml_loop_run", "from 0.631 to 0.545", "winning prompt"),
    ],
)
def test_the_public_logs_render_truthfully(shared_data, build, visit, name, says, never):
    page = visit(build(shared_data / "logs" / f"{name}.jsonl").pages[0], width=375)
    expect(page.locator("h1")).to_contain_text(says)
    expect(page.locator("main")).not_to_contain_text(never)
    expect(page.locator("main")).not_to_contain_text("95% interval")
    assert page.evaluate(OVERFLOW) == 0


def test_an_eval_run_shows_its_verdict_flips_and_cases(build, visit):
    page = visit(build(EVAL_RUN).pages[-1])
    expect(page.locator("h1")).to_contain_text("The eval failed")
    expect(page.get_by_label("Scorecard")).to_contain_text("0.833")
    expect(page.locator("#baseline .row-list")).to_contain_text("worse · slow-dashboard")
    page.get_by_label("Search").fill("password")
    expect(page.locator(".cases > details:visible")).to_have_count(1)
