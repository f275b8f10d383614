"""What a page says, read from its HTML."""

import json
import random
from dataclasses import replace
from itertools import pairwise

import plotly.graph_objects as go
import pytest
from bs4 import BeautifulSoup

from loop.evals.gate import load_run
from site_builder.charts.chart import Timeline, tree_of
from site_builder.charts.picture import Mark, picture_of
from site_builder.pages.rendering import direction
from tests.runlog.logs import EVAL_RUN, prompt_loop, records_of, save, settings_loop, write_run
from tests.site.runs import branching_run, text_of


def test_each_card_says_what_the_edit_saw_changed_and_came_to(story):
    kept, dead_end, winner, revert = (text_of(story, f"#iteration-{at}") for at in range(1, 5))
    for said in ("Cats climb", "1 of the 12 mistakes on A", "Because:", "on B, beyond noise"):
        assert said in kept
    assert text_of(story, "#iteration-1 ins") == "; climbs tall trees"
    assert text_of(story, ".card .status") == "kept discarded winner discarded"
    assert "within noise" in dead_end and "edit 3, does not build on it" in dead_end
    assert "built on edit 1" in winner and "Reverts" not in winner
    assert "Reverts to edit 1" in revert


def test_the_ending_says_why_the_last_prompt_lost(story):
    ending = text_of(story, "#ending .lede")
    assert "Edit 3 won with the highest macro-F1 on B, 0.850" in ending
    assert "The last, edit 4, scored 0.800, a gap within noise" in ending
    assert "Edit 2 did better on C" in ending


def test_scores_that_read_alike_are_not_set_against_each_other(tmp_path, build):
    records = prompt_loop()
    records[1]["scores"]["C"]["macro_f1"] = 0.7803
    records[-1]["delta_macro_f1"]["C"] = -0.0003
    page = build(save(tmp_path / "run.jsonl", records)).pages[0]
    assert "did better on C" not in text_of(page)


def test_the_goodhart_story_stands_open_in_the_runs_own_numbers(story):
    told = text_of(story, "main > #goodhart")
    assert "by +0.275 on A, +0.450 on B and +0.525 on C" in told and "carried over" in told
    assert text_of(story).count("train, validation and test") == 1
    assert text_of(story, ".gap span") == "+0.175 +0.075"
    assert "labels in A and B are suspect, which would cap accuracy" in told


def test_the_goodhart_story_of_a_run_whose_c_falls(tmp_path, build):
    steps = {"A": range(20), "B": range(16)}, {"B": [0], "C": range(20)}
    told = text_of(build(write_run(tmp_path / "run.jsonl", *steps)).pages[0], "#goodhart")
    assert "picked at the cost of C" in told and "short of B, which is beyond C’s noise" in told
    assert "0.125 short of A, which is within B’s noise" in told


def test_the_goodhart_story_of_a_run_that_kept_no_edit(tmp_path, build):
    steps = {"A": range(20)}, {"A": range(10), "B": [0]}, {"B": range(4)}
    told = text_of(build(write_run(tmp_path / "run.jsonl", *steps)).pages[0], "#goodhart")
    assert "No edit beat the baseline on B" in told and "Edit 2 did best on A" in told


def test_a_log_of_settings_names_no_classifier_and_no_raw_signal(tmp_path, build):
    site = build(save(tmp_path / "run.jsonl", settings_loop()))
    for page in site.pages:
        assert "Proposer m " in text_of(page, ".provenance")
        assert "Classifier" not in text_of(page, ".provenance")
    assert "plateau" not in text_of(site.pages[1])


def test_the_picture_is_drawn_without_scripts(story):
    assert text_of(story, ".band > span") == "cat dog"
    assert "C 92% right 22 fixed 1 broken" in text_of(story, ".tallies")
    paths = BeautifulSoup(story.read_bytes(), "html.parser").select(".band path:not(.hole)")
    assert sum(path["d"].count("h0") for path in paths) == 120


@pytest.mark.parametrize(("rows", "labels"), [(3, 1), (480, 5), (13_000, 77), (60_000, 400)])
def test_each_mark_has_a_place_of_its_own(rows, labels):
    draw = random.Random(0)
    names = [f"label {at}" for at in range(labels)]
    marks = [
        Mark("ABC"[at % 3], draw.choice(names), draw.choice(["01", "11", "10"]), at)
        for at in range(rows)
    ]
    picture = picture_of(marks, names, best=1, height=540, most_marks=20_000)
    drawn = 0
    for band in picture.bands:
        places = [place for own in picture.places(band).values() for place in own]
        assert all(x < picture.width and y < band.height for x, y in places)
        drawn += len(set(places))
    assert drawn == rows // picture.one_in and picture.one_in == (3 if rows > 20_000 else 1)
    assert picture.width < 250


def test_the_figures_are_valid_plotly(story):
    figures = json.loads(BeautifulSoup(story.read_bytes(), "html.parser").find(id="figures").string)
    assert [trace.name for trace in go.Figure(figures["scores"]).data][-3:] == ["A", "B", "C"]


def test_the_tree_has_the_winners_line_on_top_and_a_row_for_each_branch():
    tree = tree_of(Timeline(parents=[0, 0, 1, 1, 3, 0], kept=[0, 1, 3], summaries=[]))
    places = [(tree.depths[at], tree.rows[at]) for at in range(6)]
    assert places == [(0, 0), (1, 0), (2, 1), (2, 0), (3, 0), (1, 2)]
    assert tree_of(Timeline(parents=[0, 0, 1], kept=[0, 1], summaries=[])) is None


def test_a_clause_is_credited_only_to_an_ancestor(story):
    assert text_of(story, ".credited") == "1climbs tall trees 3fetches sticks"


@pytest.mark.parametrize(("stop", "is_shaded"), [("plateau", True), ("budget_tokens", False)])
def test_the_chart_shades_a_plateau_only_if_one_stopped_the_run(tmp_path, build, stop, is_shaded):
    records = records_of(log := branching_run(tmp_path / "run.jsonl"))
    records[0]["plateau"], records[-1]["done_signal"] = 3, stop
    page = build(save(log, records)).pages[-1].read_text()
    assert ('rect class="window"' in page) == ('"name": "plateau"' in page) == is_shaded


def test_an_eval_page_shows_its_prompt_as_text_with_its_diff(build, monkeypatch):
    run = load_run(EVAL_RUN)
    before, after = (
        [{"role": "system", "content": f'Sort "tickets".\nBe {manner}.'}]
        for manner in ("brief", "kind")
    )
    run = replace(run, template=after, regression=replace(run.regression, baseline_template=before))
    monkeypatch.setattr("site_builder.pages.eval.load_run", lambda _: run)
    page = build(EVAL_RUN).pages[-1]
    assert text_of(page, "#prompt .verbatim") == '[system] Sort "tickets". Be kind.'
    assert text_of(page, "#prompt del, #prompt ins") == "brief kind"
    assert "expected" in text_of(page, "#baseline .row-list dt")


@pytest.mark.parametrize("no_rows", [False, None])
def test_a_failed_eval_names_what_it_missed_wherever_it_is_shown(build, no_rows):
    index, page = build(EVAL_RUN, no_rows=no_rows).pages
    for shown, part in ((page, ".opening"), (page.with_suffix(".embed.html"), "*"), (index, "*")):
        assert "accuracy went from 1 to 0.8333 (rule: drop at most 0.05)" in text_of(shown, part)


def test_the_compact_view_says_what_the_splits_are(story):
    legend = text_of(story.parent / "runs" / "pets.embed.html", "figcaption li")
    assert legend == "A train B validation C held-out test"


@pytest.mark.parametrize("is_upright", [False, True])
@pytest.mark.parametrize("seed", range(8))
def test_no_line_of_a_tree_comes_near_a_node_that_it_does_not_join(seed, is_upright):
    draw = random.Random(seed)
    parents = [0, *(draw.randrange(at) for at in range(1, 14))]
    merged = {at: [draw.choice([*{*range(at)} - {parents[at]}])] for at in (5, 9, 13)}
    tree = tree_of(Timeline(parents, [0], [], merged))
    steps, last = (range(14), 13) if is_upright else (tree.depths, tree.last_depth)
    for parent, child, kind in tree.timeline.edges:
        path = tree.path(parent, child, kind, is_upright)[1:]
        pairs = ([*map(float, x.split())][:: -1 if is_upright else 1] for x in path.split("L"))
        points = [complex(x * last, y * tree.last_row) / 100 for x, y in pairs]
        along = [a + (b - a) * at / 50 for a, b in pairwise(points) for at in range(51)]
        for other in {*range(14)} - {parent, child}:
            assert min(abs(x - complex(steps[other], tree.rows[other])) for x in along) > 0.38


@pytest.mark.parametrize(
    ("text", "side"),
    [
        ("فاتورة vs دخول", "ltr"),
        ("فاتورة: more cues", "ltr"),
        ("Acme: أضفنا أمثلة إلى فاتورة", "rtl"),
        ("דחוף: moved up", "ltr"),
        ("فاتورة", "rtl"),
    ],
)
def test_a_texts_direction_does_not_depend_on_its_labels_or_its_first_letter(text, side):
    assert direction(text, ["فاتورة", "دخول"]) == side
