"""The pages of a comparison and of a settlement."""

import csv
import re

import pytest

import loop
from tests.runlog.logs import FROZEN_LOG, records_of, save
from tests.site.runs import everything_in, text_of


def test_a_comparison_shows_its_verdict_diff_rows_and_commands(comparisons, build):
    site, result = build(comparisons.comparison), loop.report(comparisons.comparison)
    page = site.pages[0]
    assert (site.featured, site.warnings) == ("v", [])
    assert result.headline == " ".join(text_of(page, "h1").split())
    assert text_of(page, ".figure") == f"{result.a.score:.3f} → {result.b.score:.3f}"
    assert "margin" in text_of(page, ".interval")
    assert text_of(page, "#difference ins")
    assert text_of(page, "#rows").count("fixed ·") == result.fixed
    assert "billing" in text_of(page, "#labels")
    assert "loop rerun v.jsonl" in text_of(page, "#check")


def test_a_settlement_lists_every_look_and_no_row_that_awaits_its_label(comparisons, build):
    page = build(comparisons.settlement).pages[0]
    assert "from 30 labels" in text_of(page, "h1")
    cells = text_of(page, "#method tbody :is(th, td)")
    assert "Look 1 20" in cells and "Look 2 30" in cells
    with comparisons.sheet.open(encoding="utf-8-sig") as file:
        texts = [row["text"] for row in csv.DictReader(file)]
    listed = text_of(page, "#rows")
    assert any(text in listed for text in texts[:30])
    assert not any(text in listed for text in texts[30:])


def test_a_run_is_featured_before_a_newer_comparison(comparisons, runs, build):
    site = build(runs, comparisons.comparison, comparisons.settlement)
    assert site.featured == "real"
    assert "Comparisons" in text_of(site.pages[1])


def test_a_private_site_has_no_row_of_either_and_prompts_only_when_asked(
    comparisons, build, tmp_path
):
    sources = comparisons.comparison, comparisons.settlement
    for no_rows, shown in ((False, ["Quillfeather", "refund"]), (None, []), (True, ["refund"])):
        page = build(*sources, no_rows=no_rows).pages[0]
        site = everything_in(tmp_path / "public")
        assert [word for word in ("Quillfeather", "refund") if word in site] == shown
        assert "is better than" in text_of(page, "h1")


def test_the_first_screen_says_what_is_compared_and_links_to_its_run(build, tmp_path):
    stored = FROZEN_LOG.parent / "format-2"
    (tmp_path / "notes").mkdir()
    (tmp_path / "notes" / "run.settle.md").write_text("It moved by {{ delta }}.")
    page = build(
        stored / "run.jsonl", stored / "run.settle.jsonl", writeup=tmp_path / "notes"
    ).pages[-1]
    opening = text_of(page, ".opening")
    assert "Sorting" in opening and "The starting prompt of run.jsonl, on" in opening
    assert 'runs/run.html">run.jsonl</a>' in page.read_text()
    assert re.search(r"It moved by [+-]?0\.\d{3}\.", text_of(page, "#writeup"))
    assert re.search(r"\d+ rows, of which the two differ on \d+", text_of(page, "#method"))


@pytest.mark.parametrize("kind", ["comparison", "settlement"])
def test_an_altered_or_unfinished_log_gives_no_verdict(comparisons, build, tmp_path, kind):
    whole = getattr(comparisons, kind).read_text()
    (altered := tmp_path / "altered.jsonl").write_text(whole.replace('"improved"', '"worse"'))
    (cut := tmp_path / "cut.jsonl").write_text("".join(whole.splitlines(True)[:2]))
    site = build(altered, cut)
    assert site.featured == "cut" and "fails `loop verify`" in site.warnings[0]
    assert not any("better than" in text_of(page) for page in site.pages)
    assert str(tmp_path) not in everything_in(tmp_path / "public")


@pytest.mark.parametrize("no_rows", [False, True])
def test_a_comparison_shows_how_the_requests_differ(comparisons, build, tmp_path, no_rows):
    records = records_of(comparisons.comparison)
    records[0]["b"]["setup"] |= {"template": "Zofia says {{text}}", "reply": {"max_tokens": 99}}
    shown = text_of(build(save(tmp_path / "v.jsonl", records), no_rows=no_rows).pages[-1], "ins")
    assert "reply.max_tokens: 99" in shown and ("Zofia" in shown) != no_rows
