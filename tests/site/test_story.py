"""What a page says, read from its HTML."""

from dataclasses import replace

import pytest

from loop.guard.evals.reports.page import load_run
from site_builder.charts.chart import Timeline
from site_builder.charts.tree import tree_of
from tests.runlog.logs import EVAL_RUN, records_of, save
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
