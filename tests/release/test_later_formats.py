"""Files as formats 2 to 4 first wrote them. A later release must open them unedited."""

import json
import os
import shutil
from pathlib import Path

import pytest

import loop
import site_builder
from tests.tickets import PROMPT_WITH_EVERY_CUE, ticket_rows, write_csv

FIXTURES = Path(__file__).parent.parent / "fixtures"


def rounded(value):
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 6))


@pytest.fixture(params=["format-2", "format-3", "format-4"])
def stored(request, tmp_path):
    return shutil.copytree(FIXTURES / request.param, tmp_path / "stored")


@pytest.fixture
def reports(stored):
    return json.loads((stored / "reports.json").read_bytes())


def test_each_log_verifies_and_keeps_its_verdict(stored, reports):
    for name, figures in reports.items():
        verification, report = loop.verify(stored / name), loop.report(stored / name).to_dict()
        assert verification.mismatch is None, name
        assert name == "imported.jsonl" or verification.unchecked == []
        assert rounded({key: report[key] for key in figures}) == rounded(figures), name


def test_each_log_has_its_page(stored, reports, tmp_path):
    site = site_builder.build([stored / name for name in reports], out=tmp_path / "public")
    assert site.errors == []
    assert len(site.pages) == 2 + len(reports)


@pytest.mark.parametrize(
    ("name", "verdict", "delta"),
    [
        ("showcase", "improved", 0.189),
        ("showcase.calibrated", "no_detectable_change", 0),
        ("showcase.versus", "no_detectable_change", -0.015),
    ],
)
def test_the_logs_of_a_language_model_keep_their_verdicts_and_pages(name, verdict, delta, tmp_path):
    log = FIXTURES / "format-3-hf" / f"{name}.jsonl"
    checked, report = loop.verify(log), loop.report(log)
    assert (checked.mismatch, checked.unchecked, report.verdict) == (None, [], verdict)
    assert round(report.delta if "versus" in name else report.delta["C"], 3) == delta
    assert site_builder.build(log, out=tmp_path / "public").errors == []


def test_the_task_splits_as_it_did(stored):
    logged = json.loads((stored / "run.jsonl").read_bytes().splitlines()[0])["split_hashes"]
    assert {
        name: split.hash for name, split in loop.check(stored / "task").splits.items()
    } == logged


def test_a_waiting_run_takes_its_next_proposal(stored):
    log = stored / "waiting.jsonl"
    assert loop.ask(log).status == "waiting"
    edit = {"revised_prompt": PROMPT_WITH_EVERY_CUE, "rationale": "More.", "edit_summary": "More"}
    assert loop.tell(log, edit).status == "finished"
    assert loop.verify(log)


def test_a_half_read_sheet_is_read_to_its_end(stored):
    assert loop.settle(stored / "run.jsonl", labels=stored / "sheet.csv").n == 24
    assert loop.verify(stored / "run.settle.jsonl")


@pytest.mark.parametrize("name", ["format-3", "format-4"])
def test_the_record_of_tuned_prompts_still_knows_a_winner(name, tmp_path, monkeypatch):
    stored, cache = FIXTURES / name, Path(os.environ["LOOP_CACHE_DIR"])
    winner = loop.export(stored / "run.jsonl")
    shutil.rmtree(cache / "tuned-prompts", ignore_errors=True)
    shutil.copytree(stored / "tuned-prompts", cache / "tuned-prompts")
    monkeypatch.chdir(tmp_path)
    Path("winner.md").write_text(winner)
    rows = write_csv(Path("rows.csv"), ticket_rows(48) + ticket_rows(15, "new"))
    task = shutil.copytree(stored / "task", "task")
    assert loop.versus(task, b="winner.md", test=rows, model="local:words").n == 15
