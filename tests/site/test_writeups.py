from pathlib import Path

import pytest
from bs4 import BeautifulSoup
from PIL import Image

from loop.errors import LoopError
from site_builder.pages.writeup import render_markdown
from tests.runlog.logs import FROZEN_LOG, records_of, save, write_run
from tests.site.runs import text_of


def test_a_write_up_is_text_and_formatting_only():
    source = "# Why\n<script>x</script> <kind> `<b>` [a](javascript:x) [b]({{model}}) "
    source += "![c](https://example.com/c.png) {{ model }} `{{x}}`"
    body = render_markdown(source, {"model": "javascript:<i>*m*"}, Path())
    assert ">Why</h3>" in body and "&lt;kind&gt; <code>&lt;b&gt;</code>" in body
    assert "javascript:&lt;i&gt;*m* <code>{{x}}" in body
    assert not any(markup in body for markup in ("<script", "<img", 'href="java'))
    assert '<a href="https://example.com/c.png"' in body


@pytest.mark.parametrize("name", ["delta_cc", "Delta_C", "delta c", "delta-c"])
def test_a_misspelt_placeholder_is_an_error_that_names_it(tmp_path, runs, build, name):
    (writeup := tmp_path / "notes.md").write_text(f"It moved by {{{{{name}}}}}.")
    with pytest.raises(LoopError, match=rf"notes\.md.*{name}.*did you mean delta_c"):
        build(runs, writeup=writeup)
    assert not (tmp_path / "public").exists()


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "windows-1252"])
def test_a_write_up_reads_the_same_however_it_was_saved(tmp_path, build, encoding):
    (writeup := tmp_path / "notes.md").write_bytes("# Café\r\nIt’s fine.".encode(encoding))
    site = build(FROZEN_LOG, writeup=writeup)
    page = site.pages[0]
    assert bool(site.warnings) == (encoding == "windows-1252")
    assert text_of(page, "#writeup .prose") == "Café It’s fine."


def test_a_write_up_belongs_to_one_run(runs, build):
    write_run(runs / "newer.jsonl", {})
    for name in ("real", "newer"):
        (runs / f"{name}.md").write_text(f"On {name}, C has {{{{ rows_c }}}} rows.")
    newer, real = map(text_of, build(runs, writeup=runs, title="My <run>").pages[2:])
    assert "On newer, C has 40 rows." in newer and "On real, C has 15 rows." in real
    assert "My <run>" in real
    newer, real = map(text_of, build(runs, writeup=runs / "newer.md").pages[2:])
    assert "On newer" in newer and "On newer" not in real


def test_a_write_up_beside_its_log_needs_no_option_and_opens_its_entry_in_the_index(runs, build):
    (runs / "real.md").write_text("Private notes.")
    (runs / "real.writeup.md").write_text("# Why\nC has *{{ rows_c }}* <b>rows</b>.\n\nMore words.")
    page, index = build(runs).pages[:2]
    assert "More words." in text_of(page, "#writeup") and "Private notes" not in page.read_text()
    assert text_of(index, ".about") == "C has 15 <b>rows</b>."
    assert text_of(build(runs, writeup=runs).pages[0], "#writeup .prose") == "Private notes."
    (runs / "real.writeup.md").unlink()
    assert "C has 15" not in text_of(build(runs).pages[1])


def test_a_write_up_named_after_no_page_is_an_error(runs, build):
    for name in ("real", "README", "rael"):
        (runs / f"{name}.md").write_text("Words.")
    with pytest.raises(LoopError, match=r"rael\.md is named after no page.*did you mean real"):
        build(runs, writeup=runs)


def test_a_write_up_holds_its_local_images(tmp_path):
    Image.new("RGB", (2, 2)).save(tmp_path / "my plot.png")
    body = render_markdown('![A "plot" > 1](my%20plot.png)', {}, tmp_path)
    assert '<img src="data:image/png;base64,iVBOR' in body and "A &quot;plot&quot;" in body
    for address, cause in (("gone.png", "cannot read"), ("run.jsonl", "is none of")):
        with pytest.raises(LoopError, match=cause):
            render_markdown(f"![]({address})", {}, tmp_path)


def test_a_huge_write_up_is_refused_unread(tmp_path, build):
    with (writeup := tmp_path / "huge.md").open("wb") as file:
        file.truncate(3 * 2**30)
    with pytest.raises(LoopError, match="limit of 1 MiB for a write-up"):
        build(FROZEN_LOG, writeup=writeup)


def test_a_write_up_claims_no_more_than_its_log(tmp_path, build):
    (runs := tmp_path / "runs").mkdir()
    whole = write_run(runs / "whole.jsonl", {"C": range(30), "B": [0]}, {})
    (runs / "torn.jsonl").write_bytes(whole.read_bytes()[:-40])
    records = records_of(whole)
    records[2]["scores"]["C"]["macro_f1"] = 0.99
    save(runs / "altered.jsonl", records)
    for name in ("altered", "torn", "whole"):
        (runs / f"{name}.md").write_text("{{ verdict }}: {{ delta_c }}")
    said = [text_of(page, "#writeup .prose") for page in build(runs, writeup=runs).pages[2:]]
    assert said == ["fails verify: not verified", "unfinished: +0.750", "improved: +0.750"]


def test_a_relative_link_leads_to_one_place_from_both_copies_of_a_page(runs, build):
    links = "[a](real.png) [b](../../index.html 'All') [c](#edits) [d](/x) [e](mailto:a@b.example)"
    (runs / "real.writeup.md").write_text(links)
    featured, index, page = build(runs).pages
    for copy in (featured, page):
        parsed = BeautifulSoup(copy.read_bytes(), "html.parser")
        addresses = [link["href"] for link in parsed.select("#writeup a")]
        assert [(copy.parent / x).resolve() for x in addresses[:2]] == [
            page.with_suffix(".png"),
            index,
        ]
        assert addresses[2:] == ["#edits", "/x", "mailto:a@b.example"]


def test_a_list_needs_no_blank_line_and_a_paragraph_goes_by_most_of_its_words():
    body = render_markdown("فاتورة was the hard one:\n- a\n  - b\n\nThen:\n1. c", {}, Path())
    assert body.count("<ul") == 2 and body.count("<ol") == 1 and 'dir="rtl"' not in body
