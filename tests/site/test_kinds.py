"""Pages of runs with other objectives, kinds of label, rows and proposers."""

import pytest

from tests.site.runs import everything_in, filter_run, graded_run, tagging_run, text_of


@pytest.fixture
def page_of(tmp_path, build):
    def make(run, **options):
        site = build(run(tmp_path / "run.jsonl"), **options)
        assert not site.warnings
        return site.pages[0]

    return make


def test_floors_labels_and_unanswered_rows_each_have_a_place(page_of):
    page = page_of(filter_run)
    assert "precision on spam" in text_of(page, "h1").lower()
    assert "macro" not in text_of(page).lower()
    assert "Misses a floor" in text_of(page, "#iteration-2 header")
    ending = text_of(page, "#ending .lede")
    assert "among those that met every floor" in ending and "1.000 and missed a floor" in ending
    assert "0.600 missed" in text_of(page, "#floors")
    assert "caution" in text_of(page, ".outcome") and "misses it on C" in text_of(page, "#cautions")
    assert "1.00 → 0.60" in text_of(page, "#labels")
    assert "always answering" in text_of(page, "#certainty")
    assert "A A-row-1: cut off" in text_of(page, "#unanswered")
    assert "loop rerun run.jsonl" in text_of(page, "#check")


def test_an_outside_proposer_is_named_with_its_note_and_its_declared_blindness(page_of):
    opening = text_of(page_of(filter_run), ".opening")
    for said in ("agent; blindness declared, not enforced", "A model, in a chat."):
        assert said in opening


def test_a_run_that_scores_c_at_the_end_has_two_points_for_it(page_of):
    page = page_of(tagging_run)
    assert "Tagging rows of question and answer" in text_of(page, ".opening .kicker")
    assert page.read_text().partition("</figure>")[0].count("4.6-4.6-4.6z") == 1 + 2
    assert "labelled a, b, answered (none)" in text_of(page, "#iteration-1")
    assert not text_of(page, ".matrix")


def test_an_ordinal_run_keeps_its_order_and_its_negative_scores(page_of):
    page = page_of(graded_run)
    assert text_of(page, ".figure").startswith("-1.000")
    assert "-1.00" in text_of(page, "#chart-scores")
    assert text_of(page, "#details-0 .matrices .note").startswith("1 low 2 mid 3 high")


@pytest.mark.parametrize("run", [filter_run, tagging_run, graded_run])
def test_fields_notes_and_groups_are_private_and_the_numbers_stay(tmp_path, page_of, run):
    numbers = ".outcome, #goodhart, #certainty table, #floors, #labels, #cautions, .tallies"
    whole = text_of(page_of(run), numbers)
    assert "Reviewer Quillfeather" in everything_in(tmp_path / "public")
    assert text_of(page_of(run, no_rows=True), numbers) == whole
    private = everything_in(tmp_path / "public").lower()
    assert not any(secret in private for secret in ("quillfeather", "-row-", "firm", "asked"))
