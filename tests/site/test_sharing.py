"""Link previews, the owner's look, site.toml and the preview server."""

import os
import shutil
import subprocess
import sys
from contextlib import closing
from functools import partial
from io import BytesIO
from urllib.request import urlopen

import pytest
from bs4 import BeautifulSoup
from PIL import Image

import site_builder
from loop.errors import LoopError
from site_builder.pages.card import draw_card
from site_builder.pages.page import Share
from site_builder.serve import preview
from site_builder.settings import site_settings
from site_builder.theme import Theme
from tests.runlog.logs import write_run
from tests.site.runs import files_in, text_of


def tags_of(page):
    tags = BeautifulSoup(page.read_bytes(), "html.parser").select("meta[property]")
    return {tag["property"]: tag["content"] for tag in tags}


def colours_of(card):
    return {colour for _, colour in Image.open(card).getcolors(2**20)}


def test_each_page_has_a_preview_with_the_verdict_and_the_curve(story):
    site, tags = story.parents[1], tags_of(story)
    assert tags["og:url"] == "https://example.com/r/projects/runs/pets.html"
    assert tags["og:description"] == text_of(story, "h1")
    assert tags["og:image"] == tags_of(site / "index.html")["og:image"]
    card = site / tags["og:image"].removeprefix("https://example.com/r/")
    assert Image.open(card).size == (1200, 630)
    assert {(0x14, 0x58, 0xB3), (0x95, 0x54, 0x00), (0x17, 0x68, 0x3A)} <= colours_of(card)
    assert 'src="https://example.com/r/projects/runs/pets.embed.html"' in text_of(story, "#snippet")


def test_every_link_within_the_site_leads_somewhere(story):
    for page in story.parents[1].rglob("*.html"):
        parsed = BeautifulSoup(page.read_bytes(), "html.parser")
        for address in (link["href"] for link in parsed.select("a[href]")):
            is_anchor = address.startswith("#")
            assert parsed.find(id=address[1:]) if is_anchor else (page.parent / address).is_file()


def test_a_card_takes_the_owners_colours_and_any_text():
    share = Share("فواتير " * 50, "x" * 5000 + " (中)", "worse", facts={"Model": "é" * 300})
    card = draw_card(share, Theme(":root { --paper: #102030; --ink: var(--x) }"), "ü " * 99)
    assert {(0x10, 0x20, 0x30), (0xE6, 0xE4, 0xDF)} <= colours_of(BytesIO(card.png))


@pytest.mark.parametrize(
    ("css", "paper", "ink"),
    [
        (":root { --paper: oklch(0 0 0); --ink: hsl(0 0% 100%) }", "#000000", "#ffffff"),
        (":root { --paper: rgb(1 2 3); --ink: #111 }", "#010203", "#e6e4df"),
        (":root { --x: navy; --paper: var(--x); --ink: var(--y, #fff) }", "#000080", "#ffffff"),
        (":root { --paper: #000 } :root { --paper: #fff !important }", "#ffffff", "#1d2127"),
        (":root { --paper: light-dark(rgb(250, 250, 250), #000) }", "#fafafa", "#1d2127"),
        (":root { --paper: color-mix(in srgb, red, blue); --ink: #eee }", "#14171b", "#eeeeee"),
        (":root { --paper: transparent; --ink: var(--ink) }", "#faf9f5", "#1d2127"),
        ("@media print { :root { --ink: red } } body { background: #000 }", "#000000", "#e6e4df"),
    ],
)
def test_a_card_reads_any_css_colour_and_never_draws_dark_on_dark(css, paper, ink):
    assert [*map(Theme(css).palette.for_card, ("paper", "ink"))] == [paper, ink]


def test_a_card_draws_other_alphabets_and_leaves_out_what_it_cannot_draw():
    titles = ["Größe", "Grosse", "Сортировка", "Ταξινόμηση", "問い合わせ", ""]
    cards = [draw_card(Share(title, "Better.", "improved"), Theme(""), None) for title in titles]
    assert [card.left_out for card in cards] == [[], [], [], [], ["問い合わせ"], []]
    assert len({card.png for card in cards}) == 5 and cards[4].png == cards[5].png


def test_each_build_says_what_a_card_leaves_out(tmp_path, idle_plotly):
    log = write_run(tmp_path / "run.jsonl", {}, task="分類")
    for _ in range(2):
        site = site_builder.build(log, out=tmp_path / "public", plotly_js=idle_plotly)
        assert "the card of run leaves out '分類'" in site.warnings[0]


def test_site_toml_holds_the_settings_and_an_option_wins(
    tmp_path, idle_plotly, blank_cards, monkeypatch
):
    write_run(tmp_path / "logs" / "one.jsonl", {})
    (tmp_path / "face.woff2").write_bytes(b"font")
    css = "@font-face { src: url('face.woff2') } a::after { content: '</style>' }"
    (tmp_path / "own.css").write_text(css, encoding="utf-16")
    settings = 'sources = "logs"\ntitle = "Acme"\ncss = "own.css"\nhome = "https://example.com/"'
    (tmp_path / "site.toml").write_text(f"{settings}\nno_rows = true", encoding="utf-8-sig")
    monkeypatch.chdir(tmp_path / "logs")
    site = site_builder.build(config="../site.toml", plotly_js=idle_plotly)
    page = site.pages[0].read_text()
    assert site.privacy == {"one": "no-rows"} and not tags_of(site.pages[0])
    assert 'href="https://example.com/" dir="auto">Acme</a>' in page
    assert 'url("data:font/woff2;base64,Zm9udA==")' in page and "'</style>'" not in page
    monkeypatch.chdir(tmp_path)
    site = site_builder.build(title="Other", no_rows=False, plotly_js=idle_plotly)
    assert site.privacy == {"one": "public"} and text_of(site.pages[0], ".brand") == "Other"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("titel = 'x'", "did you mean title"),
        ("rows = true", "public = true"),
        ("title = 3", "title: Input should be a valid string"),
        ("title = ", "site.toml"),
        ("base_url = 'example.com'", "the base URL"),
        ("home = 'javascript:alert(1)'", "the home link"),
        ("css = 'remote.css'", "makes no request"),
        ("css = 'gone.css'", "cannot read"),
    ],
)
def test_a_bad_setting_is_named(tmp_path, runs, build, settings, cause):
    (tmp_path / "remote.css").write_text("a { background: url(//127.0.0.1:9/a.png) }")
    (tmp_path / "site.toml").write_text(settings)
    with pytest.raises(LoopError, match=cause):
        build(runs, config=tmp_path / "site.toml")


def test_the_preview_reloads_as_a_run_grows_and_publishes_nothing(tmp_path, idle_plotly, browser):
    lines = write_run(tmp_path / "whole.jsonl", {"B": [0]}, {}).read_bytes().splitlines(True)
    (tmp_path / "site.toml").write_text("title = 'Acme'")
    (scratch := tmp_path / "tmp").mkdir()
    command = [sys.executable, "-m", "site_builder", "serve", "--port", "0"]
    settings = {"cwd": tmp_path, "env": os.environ | {"TMPDIR": str(scratch)}, "text": True}
    with subprocess.Popen(
        [*command, "--plotly-js", idle_plotly], stdout=subprocess.PIPE, **settings
    ) as server:
        try:
            builds = (line.split()[1] for line in server.stdout if line.startswith("Serving"))
            address = next(builds)
            assert address.startswith("http://127.0.0.1:")
            page = browser.new_page()
            page.goto(f"{address}projects/loop-replay.html")
            assert "cannot read runs" in page.inner_text("body")
            (tmp_path / "started").mkdir()
            (tmp_path / "started" / "run.jsonl").write_bytes(b"".join(lines[:2]))
            (tmp_path / "started").rename(tmp_path / "runs")
            assert page.inner_text(".brand") == "Acme" and not page.query_selector("#iteration-1")
            (tmp_path / "runs" / "run.jsonl").write_bytes(b"".join(lines))
            page.wait_for_selector("#iteration-1")
        finally:
            server.terminate()
    assert not (tmp_path / "public").exists() and not files_in(scratch)


def test_the_preview_of_one_log_follows_what_lies_beside_it_and_shows_errors(
    tmp_path, probable, idle_plotly, blank_cards
):
    def page_after_build():
        with urlopen(f"{next(builds).address}projects/loop-replay.html") as reply:
            return reply.read().decode()

    log = tmp_path / "later" / "run.jsonl"
    settings = partial(site_settings, [log], out=tmp_path / "public", plotly_js=idle_plotly)
    with closing(preview(settings, tmp_path / "site.toml", 0)) as builds:
        missing = page_after_build()
        assert "Build error" in missing and "run.jsonl" in missing and "data-version" in missing
        (tmp_path / "new").mkdir()
        shutil.copy(probable.run, tmp_path / "new" / log.name)
        (tmp_path / "new").rename(log.parent)
        assert "Build error" not in page_after_build()
        shutil.copy(probable.recheck, log.parent)
        assert "Rechecked on" in page_after_build()
        log.with_name("run.writeup.md").write_text("{{ <b>nothing }}")
        failed = page_after_build()
        assert "unknown placeholder {{ &lt;b&gt;nothing" in failed and "Rechecked on" in failed
