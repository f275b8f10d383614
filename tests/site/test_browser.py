import json
import re
from pathlib import Path

import pytest
from coloraide import Color
from playwright.sync_api import expect

from benchmarks.site import FIRST_EDIT
from site_builder.serve import serving
from tests.runlog.logs import EVAL_RUN, FROZEN_LOG, records_of, rows, save, write_run
from tests.site.runs import FETCHES

AXE = Path(__file__).parents[2] / "node_modules" / "axe-core" / "axe.min.js"
HOSTILE = "<label></script><!--<b>{{x}}\"'&amp;中😉"
OPEN_ALL = "document.querySelectorAll('details').forEach((details) => (details.open = true))"
# Contrast takes most of the time, and the story has every colour in both themes.
RUN_AXE = """(enabled) => axe
  .run({ resultTypes: ["violations"], rules: { "color-contrast": { enabled } } })
  .then(({ violations }) => violations)"""
# The cards' folds are alike, and checking them all would take most of this file's time.
OPEN_ONE_OF_EACH = OPEN_ALL.replace("'details'", "'details:not(.step *), #iteration-3 details'")
# Whatever scrolls inside the page, or sticks out of it.
CUT_OFF = """[...document.querySelectorAll("body *:not(.live, .live *)")].filter((node) =>
  node.checkVisibility() && !node.closest(".band > span > *, .embed .kicker, .upright li")
  && (node.getBoundingClientRect().right > innerWidth
    || /auto|scroll/.test(getComputedStyle(node).overflow)
    || (node.matches("td, th") && node.scrollWidth > node.clientWidth + 1))
).map((node) => node.outerHTML.slice(0, 80))"""
BROKEN_MARK = """() => {
  const mark = [...document.querySelectorAll(".band .broken")].find((x) => x.getAttribute("d"));
  const { x, y } = new DOMPoint(...mark.getAttribute("d").match(/\\d+/g).slice(0, 2))
    .matrixTransform(mark.getScreenCTM());
  return [x, y];
}"""


def is_on(page, iteration):
    expect(page.locator(".step.current")).to_have_id(f"iteration-{iteration}")


def use_chart(page):
    page.locator("#chart-scores .canvas").hover()
    page.wait_for_selector("#chart-scores .drawn")


def test_the_first_screen_tells_the_result_and_an_edit_follows_soon(story, visit):
    page = visit(story)
    for part in (".opening > .kicker", "h1", ".outcome", "#chart-scores", ".elements"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)
    expect(page.locator(".opening > .kicker")).to_contain_text("cat or dog")
    expect(page.locator(".tree .node")).to_have_count(5)
    first_edit = page.evaluate(FIRST_EDIT)
    assert first_edit["words"] < 300 and first_edit["top"] < 1000
    page.set_viewport_size({"width": 375, "height": 600})
    for part in ("h1", "#stop"):
        expect(page.locator(part)).to_be_in_viewport(ratio=1)


def test_plotly_waits_to_be_used_and_takes_the_drawings_place(story, visit):
    with serving(story.parents[2], 0) as address:
        page = visit(f"{address}public/projects/runs/pets.html")
        page.get_by_label("Next iteration").click()
        assert page.evaluate("window.Plotly === undefined")
        use_chart(page)
        traces = page.evaluate("document.querySelector('.live').data.map((t) => [t.name, t.y])")
        assert dict(traces)["B"][:2] == [0.4, 0.8]
        drawn, live = (
            page.locator(f"#chart-scores {layer} .point").last.bounding_box()
            for layer in (".static", ".live")
        )
        assert (live["x"], live["y"]) == pytest.approx((drawn["x"], drawn["y"]), abs=2)
        page.mouse.click(live["x"] + 4, live["y"] + 4)
        is_on(page, 4)
        page.locator("#others").get_by_role("link", name="log-1").click()
        page.get_by_role("link", name="All runs").click()
        page.get_by_role("link", name="featured run").click()
        expect(page).to_have_url(f"{address}public/projects/loop-replay.html")


def test_the_player_works_by_keyboard(story, visit):
    page = visit(story)
    is_on(page, 1)
    page.keyboard.press("ArrowRight")
    expect(page.locator("#iteration-2 h3")).to_be_in_viewport()
    page.get_by_label("Previous iteration").press("Enter")
    is_on(page, 1)
    page.get_by_role("slider").press("Home")
    is_on(page, 0)
    for iteration in (1, 2, 1):
        page.go_back()
        is_on(page, iteration)


def test_the_iteration_and_the_place_survive_a_reload_and_back(story, visit):
    page = visit(story)
    for _ in range(2):
        page.get_by_label("Next iteration").click()
    page.get_by_role("link", name="Evidence").click()
    page.locator("#check > summary").click()
    page.wait_for_function("() => history.state.open.length")
    place = page.evaluate("scrollY")
    page.reload()
    is_on(page, 3)
    page.wait_for_function("(place) => Math.abs(scrollY - place) < 2", arg=place)
    expect(page.locator("#check pre").first).to_be_visible()
    page.go_back()
    is_on(page, 3)
    expect(page.locator("#iteration-3 h3")).to_be_in_viewport()


@pytest.mark.parametrize("start", ["", "#iteration-1", "#edits"])
def test_after_a_reload_the_player_is_on_the_card_in_view(story, visit, start):
    page = visit(story.as_uri() + start)
    page.evaluate("document.getElementById('iteration-3').scrollIntoView()")
    is_on(page, 3)
    page.reload()
    expect(page.locator("#iteration-3 h3")).to_be_in_viewport()
    expect(page.locator("#picture-step")).to_have_text("edit 3 against edit 1")
    assert not page.url.endswith("#iteration-1")


def test_auto_play_pauses_and_stops_at_the_end(story, visit):
    page = visit(f"{story.as_uri()}#iteration-4", locale="en")  # A tab of its own, for its clock.
    expect(page.locator("#iteration-4 h3")).to_be_in_viewport()
    page.clock.install()
    play = page.locator("#play")
    play.click()
    play.click()
    page.clock.run_for(20_000)
    is_on(page, 0)
    play.click()
    page.clock.run_for(20_000)
    is_on(page, 4)
    expect(play).to_have_text("Play")


def test_opening_a_fold_stops_the_play(story, visit):
    page = visit(story)
    page.locator("#play").click()
    page.locator("#details-1 > summary").click()
    expect(page.locator("#play")).to_have_text("Play")


def test_the_player_follows_the_card_in_view(story, visit):
    page = visit(story)
    page.evaluate("document.getElementById('iteration-3').scrollIntoView()")
    expect(page.locator("#position")).to_have_text("3 of 4")
    expect(page.locator("#picture-step")).to_have_text("edit 3 against edit 1")
    page.get_by_label("Next iteration").click()
    is_on(page, 4)


def test_back_from_a_node_returns_to_the_tree(story, visit):
    page = visit(story)
    page.get_by_label("Next iteration").click()
    page.evaluate("document.getElementById('tree').scrollIntoView()")
    place = page.evaluate("scrollY")
    page.get_by_label("Edit 1, built on 0").click()
    is_on(page, 1)
    page.go_back()
    page.wait_for_function("(place) => Math.abs(scrollY - place) < 2", arg=place)
    page.wait_for_timeout(100)
    expect(page.locator(".tree")).to_be_in_viewport()


def test_the_picture_flips_with_the_player_and_a_mark_opens_its_row(story, visit):
    page = visit(story)
    on_c = page.locator(".tallies [data-split=C]")
    for step, tally in ((1, "80% right 16 fixed 0 broken"), (2, "98% right 7 fixed 0 broken")):
        page.locator("#slider").fill(str(step))
        expect(on_c).to_contain_text(tally)
    page.locator("#slider").fill("3")
    expect(on_c).to_contain_text("6 fixed 1 broken")
    expect(page.locator("#picture")).to_be_in_viewport(ratio=1)
    page.wait_for_function("() => !document.getAnimations().length")
    page.mouse.click(*page.evaluate(BROKEN_MARK))
    expect(page.locator("#opened-row")).to_contain_text("The vet’s")
    expect(page.locator("#opened-row .marks i")).to_have_text(["•", "•", "•", "×", "•"])
    page.keyboard.press("ArrowLeft")
    expect(page.locator("#opened-row")).not_to_contain_text("The vet’s")
    is_on(page, 3)
    page.keyboard.press("Escape")
    expect(page.locator("#opened-row")).to_be_empty()
    page.get_by_label("Since the baseline").check()
    expect(on_c).to_contain_text("22 fixed 1 broken")
    page.get_by_role("button", name="Enlarge").click()
    page.get_by_label("Next iteration").click()
    expect(page.locator("#picture-summary")).to_have_text("Undo that")
    expect(page.locator("#marks")).to_be_in_viewport()


def test_on_a_phone_the_player_steps_the_picture_in_place(story, visit):
    page = visit(story, width=375)
    page.locator("#iteration-2 .to-picture a").click()
    page.get_by_label("Next iteration").click()
    expect(page.locator("#picture-step")).to_have_text("edit 3 against edit 1")
    expect(page.locator("#marks")).to_be_in_viewport()


def test_the_threshold_is_dragged_on_the_curve_or_by_keys(probable, build, visit):
    page = visit(build(probable.calibration).pages[0])
    reading, curve = page.locator("#coverage .reading"), page.locator("#coverage .canvas")
    page.locator("#threshold").press("End")
    expect(reading).to_contain_text("answers 100% of C")
    curve.drag_to(curve, source_position={"x": 400, "y": 90}, target_position={"x": 50, "y": 90})
    expect(reading).to_contain_text(re.compile(r"answers \d\d?% of C"))
    expect(reading).not_to_contain_text("of 24")


def test_an_edit_that_was_not_scored_shows_the_winners_picture(imported, build, visit):
    page = visit(build(imported).pages[0], width=375)
    expect(page.locator("#picture-step")).to_contain_text("edit 1 was not scored")
    page.evaluate(OPEN_ALL)
    assert page.evaluate(CUT_OFF) == []


def test_the_compact_view_fits_its_frame_and_plays(story, visit):
    page = visit(story.parent / "runs" / "pets.embed.html")
    for width in (640, 340):
        page.set_viewport_size({"width": width, "height": 480})
        assert page.evaluate("document.documentElement.scrollHeight") == 480
        assert page.evaluate("document.documentElement.scrollWidth") == width
    page.get_by_role("slider").fill("1")
    expect(page.locator(".summary:visible")).to_have_text("Edit 1 Cats climb")
    expect(page.locator("[data-split=C]")).to_contain_text("16 fixed")


def test_lists_are_one_tab_stop_and_keys_act_on_what_has_the_focus(story, visit):
    def press(*keys):
        for key in keys:
            page.keyboard.press(key)

    page = visit(story)
    page.evaluate(OPEN_ALL)
    expect(page.locator("#row-list li")).to_have_count(10)
    page.locator("#next").focus()
    press("Tab", "ArrowDown")
    expect(page.locator("#details-0 > summary")).to_be_focused()
    page.get_by_label("The baseline, 0").focus()
    press("ArrowRight")
    expect(page.get_by_label("Edit 1, built on 0")).to_be_focused()
    page.locator("#winner > summary").focus()
    for button in ("Copy the prompt", "Download it"):
        press("Tab")
        expect(page.get_by_role("button", name=button)).to_be_focused()
    page.locator("#row-kind").focus()
    press("Tab", "End", "ArrowRight")
    expect(page.locator("#row-list summary").last).to_be_focused()
    expect(page.locator("#row-list summary").last).to_be_in_viewport()
    press("Tab")
    expect(page.get_by_label("Previous rows")).to_be_focused()


def test_a_diff_unfolds_and_any_two_prompts_compare(story, visit):
    page = visit(story)
    card = page.locator("#iteration-1")
    expect(card.get_by_text("sleeps in the sun")).to_be_hidden()
    card.get_by_label("Unchanged text").check()
    expect(card.get_by_text("sleeps in the sun")).to_be_visible()
    card.get_by_label("Side by side").check()
    expect(card.locator(".sides > :last-child ins")).to_be_visible()
    page.locator("#compare > summary").click()
    expect(page.locator("#comparison ins")).to_have_text(
        ["; climbs tall trees", "; fetches sticks"]
    )
    page.locator("#compare-from").select_option("2")
    expect(page.locator("#comparison :is(del, ins)")).to_have_text(["balls", "sticks"])


def test_a_comparison_of_two_prompts_marks_moves_and_labels(tmp_path, build, visit):
    cat, rest = "- cat: purrs", "- dog: barks\n  also: digs\nBe brief.\nBe right."
    steps = {"B": [0]}, {"prompt": f"{rest.replace('digs', 'digs; howls')}\n{cat} softly"}
    log = write_run(tmp_path / "run.jsonl", *steps, start_prompt=f"{cat}\n{rest}")
    page = visit(f"{build(log).pages[0].as_uri()}#compare")
    for diff in ("#iteration-1", "#comparison"):
        expect(page.locator(f"{diff} :is(ins, del)")).to_have_text(["; howls", " softly"])
        expect(page.locator(f"{diff} .tag")).to_contain_text(["dog", "moved"])


@pytest.mark.parametrize("no_rows", [False, True])
def test_a_comparison_of_any_two_covers_the_whole_classifier(
    tmp_path, probable, build, visit, no_rows
):
    records = records_of(probable.run)
    for step in (record for record in records if record["type"] == "iteration"):
        step["request"] = {"max_tokens": 64 * 4 ** (step["iteration"] // 2), "system": "Zofia"}
    log = save(tmp_path / "run.jsonl", records)
    calibration, run = sorted(build(log, probable.calibration, no_rows=no_rows).pages[2:])
    page = visit(f"{run.as_uri()}#compare")
    page.locator("#compare-from").select_option("1")
    page.locator("#compare-to").select_option("2")
    expect(page.locator("#comparison h3")).to_have_text(["The examples", "The request"])
    expect(page.locator("#comparison ins")).to_have_text([" 256"])
    page.locator("#compare-to").select_option("1")
    expect(page.locator("#comparison")).to_contain_text("The two are the same")
    page = visit(f"{calibration.as_uri()}#compare")
    expect(page.locator("#comparison h3")).to_have_text(["The calibration"])
    expect(page.locator("#comparison")).to_contain_text("bias of billing")


def test_the_details_are_the_logs_own(story, visit):
    page = visit(story)
    page.evaluate(OPEN_ALL)
    expect(page.locator('[data-request="1"]')).to_have_text("Cats climb")
    expect(page.locator('#iteration-3 [data-moved="C"] li').first).to_contain_text("C39")
    page.locator("#copy").click()
    expect(page.locator("#copied")).to_have_text("Copied.")
    assert page.evaluate("navigator.clipboard.readText()") == FETCHES
    with page.expect_download() as download:
        page.get_by_role("button", name="Download the log").click()
    assert download.value.path().read_bytes() == (story.parents[2] / "pets.jsonl").read_bytes()


def test_rows_come_worst_first_and_are_found_however_they_are_typed(story, visit):
    page = visit(f"{story.as_uri()}#rows")
    listed = page.locator("#row-list li")
    expect(listed.first).to_contain_text("C C39")
    expect(listed.first.locator(".marks i")).to_have_text(["•", "•", "•", "×", "•"])
    expect(listed.nth(1).locator(".wrong")).to_have_count(5)
    for query in ("won't", "WON’T come ", ' "cafe"  vet\'s'):
        page.get_by_label("Search").fill("")
        expect(listed).to_have_count(10)
        page.get_by_label("Search").fill(query)
        expect(listed).to_have_count(1)


def test_a_search_finds_answers_and_survives_a_reload(story, visit):
    page = visit(f"{story.as_uri()}#rows")
    page.get_by_label("Search").fill("C39 cat")
    page.locator("#row-kind").select_option("broken")
    page.reload()
    expect(page.get_by_label("Search")).to_have_value("C39 cat")
    expect(page.locator("#row-kind")).to_have_value("broken")
    page.get_by_label("Search").fill("A0w1 dog")
    page.locator("#row-kind").select_option("all")
    expect(page.locator("#row-list li")).to_contain_text(["labelled cat, answered dog"])


def test_users_text_has_its_own_direction_and_a_deep_tree_keeps_its_numbers(tmp_path, build, visit):
    table = rows(size=16, labels=("فاتورة", "دخول"))
    table["A"][0]["text"] = "Acme أرسلت فاتورة غير صحيحة!"
    edit = {"A": [0], "failures_read": ["A0"], "rationale": "أضفنا Acme هنا!"}
    edit["edit_summary"] = "فاتورة vs دخول"
    steps = [edit | {"B": range(at, 13), "parent": at - 1} for at in range(1, 13)]
    log = write_run(
        tmp_path / "run.jsonl",
        {"A": [0], "B": range(14)},
        *steps,
        edit | {"B": range(9), "parent": 0},
        table=table,
    )
    page = visit(build(log).pages[0], width=375)
    for part in (".card .row-text", ".card blockquote", "#row-list .row-text"):
        expect(page.locator(part).first).to_have_css("direction", "rtl")
    for part in (".card h3", ".card .line", ".origins"):
        expect(page.locator(part).first).to_have_css("direction", "ltr")
    expect(page.locator(".opening .kicker bdi")).to_have_count(2)
    expect(page.locator(".tree:visible .node")).to_have_count(14)
    expect(page.locator(".tree:visible .node").last).to_have_css("font-size", "12px")
    assert page.evaluate(CUT_OFF) == []


def test_print_opens_every_fold(story, visit):
    page = visit(story)
    expect(page.locator("#row-list li")).to_have_count(10)
    page.emulate_media(media="print")
    page.evaluate("dispatchEvent(new Event('beforeprint'))")
    for part in (".origins", "#comparison", "#row-list", ".audit", ".matrix", ".gains", ".bands"):
        expect(page.locator(part).first).to_be_visible()
    expect(page.locator("button:visible")).to_have_count(0)
    expect(page.locator("#picture-step")).to_have_text("edit 3 against the baseline")
    expect(page.locator(".tallies [data-split=C]")).to_contain_text("22 fixed 1 broken")
    assert page.locator(".band .broken:not([d=''])").evaluate("(x) => x.getTotalLength()") > 0
    for said in (
        "Only 10 of the 120 rows are printed",
        "The log is inside this page",
        "have 13 more",
    ):
        expect(page.get_by_text(said).first).to_be_visible()
    page.evaluate("dispatchEvent(new Event('afterprint'))")
    expect(page.locator(".fold[open]")).to_have_count(0)
    expect(page.locator("#picture-step")).not_to_have_text("edit 3 against the baseline")


@pytest.mark.parametrize(
    ("css", "tones"),
    [
        (":root { --paper: #fff; --ink: #111 }", "light light"),
        (":root { --ink: oklch(0.2 0 0) }", "light light"),
        ("h1 { color: #111 }", "light light"),
        ("body { background: #000 }", "dark dark"),
        (":root { --serif: Georgia }", "light dark"),
        (
            ":root { --ink: #111; --sheet: #fff } "
            "@media (prefers-color-scheme: dark) { :root { --paper: #000 } }",
            "light dark",
        ),
    ],
)
def test_the_owners_colours_are_never_mixed_with_the_other_theme(
    tmp_path, build, visit, css, tones
):
    def tone(selector, name):
        colour = page.locator(selector).first.evaluate(f"(x) => getComputedStyle(x).{name}")
        return "dark" if Color(colour).luminance() < 0.3 else "light"

    (tmp_path / "own.css").write_text(css)
    page = visit(build(FROZEN_LOG, css=tmp_path / "own.css", no_rows=None).pages[0])
    for scheme, expected in zip(("light", "dark"), tones.split(), strict=True):
        page.emulate_media(color_scheme=scheme)
        assert tone("body", "backgroundColor") == tone("button", "backgroundColor") == expected
        assert tone("h1", "color") == tone("button", "color") != expected
    page.emulate_media(media="print")
    assert tone("h1", "color") == "dark"


def test_the_story_reads_without_scripts(story, visit):
    page = visit(story, java_script_enabled=False)
    expect(page.locator("#chart-scores .static")).to_have_css("opacity", "1")
    expect(page.locator(".card :is(ins, del):visible")).to_have_count(4)
    expect(page.locator(".band svg:visible")).to_have_count(2)
    page.locator("#check > summary").click()
    expect(page.get_by_text("with scripts on, to download it")).to_be_visible()
    expect(page.locator("button:visible")).to_have_count(0)


def test_text_from_a_log_stays_text_and_fits_a_phone(tmp_path, build, visit):
    table = rows(labels=(HOSTILE, "x" * 120))
    table["A"][0]["text"] = HOSTILE
    edit = dict.fromkeys(("prompt", "rationale", "edit_summary", "proposer_request"), HOSTILE)
    notes = dict.fromkeys(("model", "task", "test_note", "model_note", "credit"), HOSTILE)
    steps = {"A": [0, 1], "B": [0]}, edit | {"A": [0], "failures_read": ["A0"]}
    log = write_run(tmp_path / "<label><!-- #?%.jsonl", *steps, table=table, **notes)
    page = visit(build(log, plotly_js=None).pages[1], width=375)
    page.locator(".runs a").click()
    page.wait_for_url("**/projects/**")
    page.evaluate(OPEN_ALL)
    for part in (".card h3", "blockquote", "[data-request]", ".row-text", ".origins"):
        expect(page.locator(part).first).to_contain_text(HOSTILE)
    use_chart(page)
    page.locator("#chart-scores .live .point").last.hover(force=True)
    expect(page.locator(".hovertext")).to_contain_text(HOSTILE)
    assert page.evaluate(CUT_OFF) == []


@pytest.mark.parametrize(("scheme", "width"), [("light", 1280), ("dark", 375)])
def test_no_accessibility_violation_and_nothing_cut_off(
    story, comparisons, probable, build, visit, scheme, width
):
    if not AXE.exists():
        pytest.skip("axe-core is not installed; run `npm install --no-package-lock`")
    if scheme == "light":
        others = build(EVAL_RUN, comparisons.settlement).pages[1:]
    else:
        others = [
            *build(comparisons.comparison, probable.calibration).pages[2:],
            story.parent / "runs" / "pets.embed.html",
        ]
    for path in (story, *others):
        page = visit(path, width=width, scheme=scheme)
        page.evaluate(OPEN_ONE_OF_EACH)
        page.evaluate(AXE.read_text(encoding="utf-8"))
        violations = page.evaluate(RUN_AXE, path == story)
        assert [(v["id"], v["nodes"][0]["html"]) for v in violations] == []
        assert page.evaluate(CUT_OFF) == []


@pytest.mark.parametrize("lines", [1, 2])
def test_a_torn_log_shows_what_it_has(tmp_path, build, visit, lines):
    records = records_of(FROZEN_LOG)
    with (path := save(tmp_path / "run.jsonl", records[:lines])).open("a") as file:
        file.write(json.dumps(records[lines])[:40])
    page = visit(build(path).pages[0])
    expect(page.locator("h1")).to_contain_text("This run is unfinished")
    expect(page.locator(".provenance")).to_contain_text("an incomplete last line")
    expect(page.locator(".step")).to_have_count(lines - 1)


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
    assert page.evaluate(CUT_OFF) == []


def test_an_eval_run_shows_its_verdict_flips_and_cases(build, visit):
    page = visit(build(EVAL_RUN).pages[-1])
    expect(page.locator("h1")).to_contain_text("The eval failed")
    expect(page.get_by_label("Scorecard")).to_contain_text("0.833")
    expect(page.locator("#baseline .row-list")).to_contain_text("worse · slow-dashboard")
    page.get_by_label("Search").fill("password ")
    expect(page.locator(".cases > details:visible")).to_have_count(1)
