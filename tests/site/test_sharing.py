"""Link previews, the owner's look, site.toml and the preview server."""

import os
import subprocess
import sys
from io import BytesIO

import pytest
from bs4 import BeautifulSoup
from PIL import Image

import site_builder
from loop.errors import LoopError
from site_builder.pages.card import draw_card
from site_builder.pages.page import Share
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
    assert {(0x10, 0x20, 0x30), (0x1D, 0x21, 0x27)} <= colours_of(BytesIO(card))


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
            assert next(builds).startswith("http://127.0.0.1:")
            (tmp_path / "started").mkdir()
            (tmp_path / "started" / "run.jsonl").write_bytes(b"".join(lines[:2]))
            (tmp_path / "started").rename(tmp_path / "runs")
            page = browser.new_page()
            page.goto(f"{next(builds)}projects/loop-replay.html")
            assert page.inner_text(".brand") == "Acme" and not page.query_selector("#iteration-1")
            (tmp_path / "runs" / "run.jsonl").write_bytes(b"".join(lines))
            page.wait_for_selector("#iteration-1")
        finally:
            server.terminate()
    assert not (tmp_path / "public").exists() and not files_in(scratch)
