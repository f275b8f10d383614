"""Files as format 2 first wrote them. A later release must open them unedited."""

import json
import shutil
from pathlib import Path

import pytest

import loop
import site_builder
from tests.tickets import PROMPT_WITH_EVERY_CUE

STORED = Path(__file__).parent.parent / "fixtures" / "format-2"
REPORTS = json.loads((STORED / "reports.json").read_bytes())


def rounded(value):
    return json.loads(json.dumps(value), parse_float=lambda text: round(float(text), 6))


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(STORED, tmp_path / "stored")


@pytest.mark.parametrize("name", REPORTS)
def test_each_log_verifies_and_keeps_its_verdict(name):
    verification, report = loop.verify(STORED / name), loop.report(STORED / name).to_dict()
    assert (verification.mismatch, verification.unchecked) == (None, [])
    assert rounded({key: report[key] for key in REPORTS[name]}) == rounded(REPORTS[name])


def test_each_log_has_its_page(tmp_path):
    site = site_builder.build([STORED / name for name in REPORTS], out=tmp_path / "public")
    assert site.errors == []
    assert len(site.pages) == 2 + len(REPORTS)


def test_the_task_splits_as_it_did():
    logged = json.loads((STORED / "run.jsonl").read_bytes().splitlines()[0])["split_hashes"]
    assert {
        name: split.hash for name, split in loop.check(STORED / "task").splits.items()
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
