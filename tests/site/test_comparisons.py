"""The pages of a comparison and of a settlement."""

import csv

import pytest

import loop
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


def test_a_private_site_has_no_row_and_no_prompt_of_either(comparisons, build, tmp_path):
    sources = comparisons.comparison, comparisons.settlement
    secrets = "Quillfeather", "refund"
    build(*sources)
    assert all(secret in everything_in(tmp_path / "public") for secret in secrets)
    page = build(*sources, no_rows=True).pages[0]
    assert not any(secret in everything_in(tmp_path / "public") for secret in secrets)
    assert "B is better than A" in text_of(page, "h1")


@pytest.mark.parametrize("kind", ["comparison", "settlement"])
def test_an_altered_or_unfinished_log_gives_no_verdict(comparisons, build, tmp_path, kind):
    whole = getattr(comparisons, kind).read_text()
    (altered := tmp_path / "altered.jsonl").write_text(whole.replace('"improved"', '"worse"'))
    (cut := tmp_path / "cut.jsonl").write_text("".join(whole.splitlines(True)[:2]))
    site = build(altered, cut)
    assert site.featured == "cut" and "fails `loop verify`" in site.warnings[0]
    assert not any("than A" in text_of(page) for page in site.pages)
    assert str(tmp_path) not in everything_in(tmp_path / "public")
