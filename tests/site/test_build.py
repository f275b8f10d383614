import gzip
import json
import re
import shutil
import subprocess
import sys
import threading
from importlib.metadata import version

import pytest
from typer.testing import CliRunner

import site_builder
from loop.errors import LoopError
from loop.events import Cancelled
from site_builder.cli import app
from site_builder.pages.kinds import read_page
from site_builder.theme import plotly_bundle
from tests.runlog.logs import EVAL_RUN, FROZEN_LOG, records_of, save, write_run
from tests.site.runs import files_in, text_of


def test_the_command_builds_the_same_bytes_anywhere(tmp_path, runs, fork_server):
    (runs / "bad.jsonl").write_bytes(FROZEN_LOG.read_bytes().replace(b"\n", b"\n{oops\n", 1))
    first = fork_server.run("site_builder", ["build", "--rows"], tmp_path, {})
    assert first.returncode == 1 and "bad.jsonl, line 2" in first.stderr
    assert "the text of 50 rows" in first.stdout and "because of --rows: real" in first.stdout
    # This process hashes strings with another seed than that one.
    site_builder.build(runs, out=tmp_path / "other", no_rows=False)
    site = files_in(tmp_path / "public")
    assert site == files_in(tmp_path / "other")
    assert {"index.html", "projects/loop-replay.html", "projects/runs/real.html"} < site.keys()


def test_help_loads_no_library_of_the_build():
    code = "import sys, site_builder.cli; print({'jinja2', 'numpy', 'pydantic'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"


def test_a_rebuild_reads_only_what_changed_and_gives_the_same_bytes(
    tmp_path, runs, build, monkeypatch
):
    def rebuilt(**options):
        read.clear()
        build(runs, **options)
        return read

    def reading(name, *arguments):
        read.append(name)
        return read_page(name, *arguments)

    read = []
    monkeypatch.setattr("site_builder.building.read_page", reading)
    assert rebuilt() == ["real"]
    write_run(runs / "new.jsonl", {})
    assert rebuilt() == ["new"] and rebuilt() == []
    build(runs, out=tmp_path / "afresh")
    assert files_in(tmp_path / "public") == files_in(tmp_path / "afresh")
    (tmp_path / "public" / "projects" / "runs" / "new.png").unlink()
    assert rebuilt() == ["new"]
    assert rebuilt(title="Other") == rebuilt(title="Other", no_rows=None) == ["new", "real"]


def test_a_failed_build_leaves_the_site_as_it_was(tmp_path, runs, build, monkeypatch):
    build(runs)
    before = files_in(tmp_path / "public")
    write_run(runs / "new.jsonl", {})
    with pytest.raises(LoopError, match=r"missing\.jsonl"):
        build(runs, featured=runs / "missing.jsonl")
    monkeypatch.setattr("site_builder.building.index_page", lambda *_: 1 / 0)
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
    site = build(runs)
    assert "taken.html" in site.errors[0] and "index.html" in site.warnings[0]
    (runs / "old.jsonl").unlink()
    (runs / "spoiled.jsonl").write_text("oops")
    build(runs)
    assert not (pages / "old.html").exists() and (pages / "spoiled.html").exists()
    build(runs, no_rows=None)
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
    assert "unfinished, mock, newer share A, B and C" in index
    assert ": unfinished</title>" in build(runs, featured=unfinished).pages[0].read_text()


def test_a_large_run_says_what_it_leaves_out(tmp_path, runs, build, monkeypatch):
    for share in ("page._LOG", "run.rows._ROWS", "run.rows._REQUESTS"):
        monkeypatch.setattr(f"site_builder.pages.{share}_SHARE", 1000)
    page = build(runs).pages[0].read_text()
    assert "text after its first 120 characters" in page and "proposer requests." in page
    beside = tmp_path / "public" / "projects" / "runs" / "real.jsonl.gz"
    assert gzip.decompress(beside.read_bytes()) == FROZEN_LOG.read_bytes()
    build(runs, no_rows=None)
    assert not beside.exists()


def test_the_showcase_is_featured_until_the_user_has_a_run_however_old(runs, build):
    own = (runs / "real.jsonl").rename(runs.parent / "real.jsonl")
    write_run(runs / "showcase.jsonl", {})
    write_run(runs / "showcase.calibrated.jsonl", {})
    assert build(runs).featured == "showcase"
    site = build(runs, own)
    assert site.featured == "real"
    assert re.search(
        "Optimization runs real.*The showcase showcase .*showcase.calibrated",
        text_of(site.pages[1]),
    )
    assert 'runs/showcase.html">Showcase</a>' in site.pages[0].read_text()


def test_an_altered_log_is_never_featured_and_has_no_verdict(runs, build):
    records = records_of(path := write_run(runs / "altered.jsonl", {"C": range(30), "B": [0]}, {}))
    assert "got better" in text_of(build(runs).pages[1])
    records[2]["scores"]["C"]["macro_f1"] = 0.99
    save(path, records)
    site = build(runs)
    assert site.featured == "real" and "line 3" in site.warnings[0]
    index, page = map(text_of, site.pages[1:3])
    assert "fails verify" in index and "Do not trust" in page
    assert not any(verdict in index + page for verdict in ("got better", "improved"))
    assert build(path).featured is None
    with pytest.raises(LoopError, match="cannot be featured"):
        build(runs, featured=path)


def test_a_build_says_which_pages_it_removed(tmp_path, runs, build):
    build(runs)
    arguments = ["build", str(EVAL_RUN), "--out", str(tmp_path / "public")]
    said = CliRunner().invoke(app, arguments).output
    assert [line.count("real.html") for line in said.splitlines() if "Removed" in line] == [
        0,
        0,
        1,
        0,
    ]


def test_an_unreadable_log_stays_in_the_index(runs, build):
    spoiled = write_run(runs / "spoiled.jsonl", {})
    build(runs)
    for path in (spoiled, runs / "never.jsonl"):
        path.write_text("oops\noops\n")
    index = build(runs).pages[1]
    assert "spoiled unreadable" in text_of(index) and "never unreadable" in text_of(index)
    assert "spoiled.html" in index.read_text() and "never.html" not in index.read_text()


def test_a_program_gets_events_a_plain_result_and_a_way_to_cancel(tmp_path, runs, build):
    cancel, events = threading.Event(), []
    site = build(str(runs), on_event=events.append, cancel=cancel)
    assert [event.kind for event in events] == ["working", "progress"]
    assert json.loads(json.dumps(site.to_dict()))["pages"][0].endswith("loop-replay.html")
    before = files_in(tmp_path / "public")
    with pytest.raises(Cancelled):
        build(runs, title="New", on_event=lambda _: cancel.set(), cancel=cancel)
    assert files_in(tmp_path / "public") == before


def test_the_command_gives_its_version():
    assert version("loop-replay") in CliRunner().invoke(app, ["--version"]).output


def test_only_the_core_of_plotly_is_embedded_with_its_licence():
    bundle = plotly_bundle(None)
    assert len(bundle.blob) < 600_000 and "Licensed under the MIT license" in bundle.script


def test_a_tampered_eval_run_gets_no_page(tmp_path, runs, build):
    cases = shutil.copytree(EVAL_RUN, runs / "eval") / "cases.jsonl"
    cases.write_text(cases.read_text().replace("billing", "sales"))
    site = build(runs)
    assert len(site.errors) == 1 and "eval.html" not in [page.name for page in site.pages]


@pytest.mark.parametrize(
    "text",
    ['{"type":"session_metadata"}\n', '\n{"text": "a row"}\n', "[1]\n", '{"type": []}', "7", ""],
)
def test_a_file_that_is_no_log_is_skipped_with_a_notice(runs, build, text):
    (runs / "other.jsonl").write_text(text)
    site = build(runs)
    assert not site.errors and "unreadable" not in text_of(site.pages[1])
    assert [warning for warning in site.warnings if "other.jsonl is not a log" in warning]
    assert "other.jsonl" in build(runs, runs / "other.jsonl").errors[0]


def test_a_log_that_lost_its_first_line_is_damaged_and_not_skipped(runs, build):
    log = write_run(runs / "headless.jsonl", {})
    log.write_bytes(log.read_bytes().split(b"\n", 1)[1])
    assert "headless.jsonl, line 1" in build(runs).errors[0]
