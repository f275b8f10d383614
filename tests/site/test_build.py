import base64
import gzip
import os
import re
import shutil
import subprocess
import sys
import time
import urllib.request

import pytest

from loop.errors import LoopError
from site_builder.pages.run import payloads
from site_builder.pages.writeup import render_markdown
from site_builder.privacy.scrubber import Scrubber
from tests.runlog.logs import EVAL_RUN, FROZEN_LOG, prompt_loop, records_of, rows, save, write_run

COMMAND = [sys.executable, "-m", "site_builder"]


def files_in(folder):
    return {
        p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("*") if p.is_file()
    }


def everything_in(folder):
    """The site's text, with every compressed part unpacked."""
    pages = b"".join(files_in(folder).values())
    blobs = re.findall(rb'id="blob-\w+">([^<]*)<', pages)
    return b"".join([pages, *(gzip.decompress(base64.b64decode(blob)) for blob in blobs)]).decode()


@pytest.fixture
def runs(tmp_path):
    (tmp_path / "runs").mkdir()
    shutil.copy(FROZEN_LOG, tmp_path / "runs" / "real.jsonl")
    return tmp_path / "runs"


def test_the_command_builds_the_same_bytes_anywhere(tmp_path, runs):
    def run(*arguments, seed):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        command = [*COMMAND, "build", *arguments]
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    assert "the text of 50 rows" in run(seed="1").stdout
    (runs / "bad.jsonl").write_bytes(FROZEN_LOG.read_bytes().replace(b"\n", b"\n{oops\n", 1))
    second = run(str(runs), "--out", "other", seed="2")
    assert second.returncode == 1 and "bad.jsonl, line 2" in second.stderr
    site = files_in(tmp_path / "public")
    assert site == files_in(tmp_path / "other")
    assert {"index.html", "projects/loop-replay.html", "projects/runs/real.html"} < site.keys()


def test_a_failed_build_leaves_the_site_as_it_was(tmp_path, runs, build, monkeypatch):
    build(runs)
    before = files_in(tmp_path / "public")
    write_run(runs / "new.jsonl", {})
    with pytest.raises(LoopError, match=r"missing\.jsonl"):
        build(runs, featured=runs / "missing.jsonl")
    monkeypatch.setattr("site_builder.building.shared_splits", lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        build(runs)
    assert files_in(tmp_path / "public") == before


def test_only_the_builds_own_files_are_replaced_or_removed(tmp_path, runs, build):
    out, pages = tmp_path / "public", tmp_path / "public" / "projects" / "runs"
    pages.mkdir(parents=True)
    mine = [out / "index.html", pages / "taken.html", pages / "notes.html"]
    for path in mine:
        path.write_text("mine")
    for name in ("old", "taken", "spoiled"):
        write_run(runs / f"{name}.jsonl", {})
    outcome = build(runs)
    assert "taken.html" in outcome.errors[0] and "index.html" in outcome.warnings[0]
    (runs / "old.jsonl").unlink()
    (runs / "spoiled.jsonl").write_text("oops")
    build(runs)
    assert not (pages / "old.html").exists() and (pages / "spoiled.html").exists()
    build(runs, no_rows=True)
    assert not (pages / "spoiled.html").exists()
    assert {path.read_text() for path in mine} == {"mine"}


def test_logs_with_one_name_get_a_page_each(tmp_path, runs, build):
    other = write_run(tmp_path / "more" / "REAL.jsonl", {})
    pages = build(runs, other, runs / "real.jsonl").pages
    assert [page.name for page in pages[2:]] == ["more-REAL.html", "runs-real.html"]


def test_the_newest_real_finished_run_is_featured_unless_one_is_named(runs, build):
    write_run(runs / "newer.jsonl", {})
    write_run(runs / "mock.jsonl", {}, mock=True)
    unfinished = write_run(runs / "unfinished.jsonl", {}, finish=False)
    featured, index = (page.read_text() for page in build(runs).pages[:2])
    assert ": newer</title>" in featured
    assert re.search(r"unfinished</a>, .*mock</a>, .*newer</a> share A, B and C", index)
    assert ": unfinished</title>" in build(runs, featured=unfinished).pages[0].read_text()


def test_no_rows_leaves_no_row_text_anywhere(tmp_path, runs, build):
    table = rows()
    a, b = table["A"][0]["text"], table["B"][0]["text"]
    edit = {"prompt": f"Such as {a}", "rationale": a[:40], "edit_summary": f'Saw "{a[:9]}"'}
    edit |= {"proposer_request": a, "failures_read": ["A0"], "A": [1]}
    records = records_of(path := write_run(runs / "private.jsonl", {"A": [0, 1], "B": [0]}, edit))
    records[0]["notices"] = [f"Repeated: {b}"]
    rejection = {
        "stage": "guard",
        "reason": f"copies {a.lower()}",
        "prompt": a,
        "proposer_request": a,
    }
    records[2]["rejected_proposals"] = records[3]["rejected_proposals"] = [rejection]
    records[3]["stop_detail"] = a
    save(path, records)
    sources = path, save(runs / "old.jsonl", prompt_loop()), EVAL_RUN
    secrets = r"(?i)[ABC]\d+w\d|purrs all night|dashboard page is very slow"
    assert build(*sources).published_rows == 120 + 1 + 6
    assert len(set(re.findall(secrets, everything_in(tmp_path / "public")))) > 120
    assert build(*sources, no_rows=True).published_rows == 0
    private = everything_in(tmp_path / "public")
    assert not re.findall(secrets, private) and 'id="blob-log"' not in private
    assert "Such as [row text]" in private


@pytest.mark.parametrize(
    ("text", "scrubbed"),
    [
        ("See MY LANDLORD  Bob Smith never paid.", "See [row text]."),
        ("It said 'Bob Smith' twice", "It said '[row text]' twice"),
        ("Mail bob@example.com on GB29-1234.", "Mail [row text] on [row text]."),
        ("Like: card lost!", "Like: [row text]!"),
        ("A refund never comes for my landlord", "A refund never comes for my landlord"),
    ],
)
def test_what_the_scrubber_hides(text, scrubbed):
    texts = [
        "My landlord Bob Smith never paid GB29-1234, says bob@example.com",
        "Card lost",
        "Refund",
    ]
    assert Scrubber(texts, labels=["refund"])(text) == scrubbed


def test_a_large_run_says_what_it_leaves_out(tmp_path, runs, build, monkeypatch):
    for share in ("_LOG_SHARE", "_ROWS_SHARE", "_REQUESTS_SHARE"):
        monkeypatch.setattr(payloads, share, 1000)
    page = build(runs).pages[0].read_text()
    assert "text after its first 120 characters" in page and "proposer requests." in page
    beside = tmp_path / "public" / "projects" / "runs" / "real.jsonl.gz"
    assert gzip.decompress(beside.read_bytes()) == FROZEN_LOG.read_bytes()
    build(runs, no_rows=True)
    assert not beside.exists()


def test_a_changed_log_is_flagged_on_its_page(tmp_path, build):
    records = records_of(FROZEN_LOG)
    records[2]["scores"]["C"]["macro_f1"] = 0.99
    outcome = build(save(tmp_path / "run.jsonl", records))
    assert "line 3" in outcome.warnings[0] and "Do not trust" in outcome.pages[0].read_text()


def test_a_write_up_is_text_and_formatting_only():
    source = "# Why\n<script>x</script> <kind> `<b>` [a](javascript:x) [b]({{model}}) "
    source += "![c](c.png) {{ model }} {{x}}"
    body = render_markdown(source, {"model": "javascript:<i>*m*"})
    assert "<h3>Why</h3>" in body and "&lt;kind&gt; <code>&lt;b&gt;</code>" in body
    assert "javascript:&lt;i&gt;*m* {{x}}" in body
    assert not re.search("<script|<img|href", body)


def test_a_title_and_a_write_up_of_ones_own(runs, build):
    page = build(runs, title="My <run>", writeup="C has {{ rows_c }} rows.").pages[0].read_text()
    assert "<title>My &lt;run&gt;" in page and "C has 15 rows." in page and "Goodhart" not in page


def test_a_tampered_eval_run_gets_no_page(tmp_path, runs, build):
    cases = shutil.copytree(EVAL_RUN, runs / "eval") / "cases.jsonl"
    cases.write_text(cases.read_text().replace("billing", "sales"))
    outcome = build(runs)
    assert len(outcome.errors) == 1 and "eval.html" not in [page.name for page in outcome.pages]


def test_serve_rebuilds_when_a_log_grows(tmp_path, runs, idle_plotly):
    lines = FROZEN_LOG.read_bytes().splitlines(keepends=True)
    (runs / "real.jsonl").write_bytes(b"".join(lines[:2]))
    command = [*COMMAND, "serve", "--port", "0", "--plotly-js", idle_plotly]
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with subprocess.Popen(command, cwd=tmp_path, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = next(line.split()[1] for line in server.stdout if line.startswith("Serving"))
            assert address.startswith("http://127.0.0.1:")

            def has_edit():
                with opener.open(f"{address}projects/loop-replay.html") as reply:
                    return b'id="iteration-1"' in reply.read()

            assert not has_edit()
            (runs / "real.jsonl").write_bytes(b"".join(lines))
            deadline = time.monotonic() + 60
            while not has_edit():
                assert time.monotonic() < deadline
                time.sleep(0.2)
        finally:
            server.terminate()
