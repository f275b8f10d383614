"""Files as format 1 wrote them. Every later release must open them unedited."""

import hashlib
import json
import os
import shutil
import sqlite3
from dataclasses import asdict
from pathlib import Path

import pytest

import loop
from tests.fake_api import proposal

FIXTURES = Path(__file__).parent.parent / "fixtures"
RECORDED = FIXTURES / "release-1"
RELEASED = json.loads((RECORDED / "surface.json").read_text(encoding="utf-8"))


def records(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


def test_every_option_of_a_run_is_still_taken(tmp_path):
    limits = {"max_iterations": 0, "token_budget": 9, "cost_budget": 1, "concurrency": 2}
    search = {"seed": 1, "target": 0.5, "plateau": 2, "policy": "pareto", "candidates": 2}
    others = {"model": "local:words", "retries": 1, "batch": False, "max_prompt_chars": 900}
    options = limits | search | others
    assert asdict(loop.check(FIXTURES / "task-1", **options))["rows"] == 24
    log = loop.run(FIXTURES / "task-1", out=tmp_path / "run.jsonl", **options)
    assert loop.resume(log, retries=0, **limits) == log == tmp_path / "run.jsonl"


def test_a_task_folder_splits_as_it_did():
    splits = loop.check(FIXTURES / "task-1").splits
    assert {name: split.hash for name, split in splits.items()} == RELEASED["split_hashes"]


def test_a_finished_log_verifies_and_keeps_its_verdict():
    log = RECORDED / "finished.jsonl"
    verification, report = loop.verify(log), asdict(loop.report(log))
    assert (verification.mismatch, verification.unchecked) == (None, [])
    assert json.loads(json.dumps({k: report[k] for k in RELEASED["report"]})) == RELEASED["report"]
    _, *steps, summary = records(log)
    assert loop.export(log) == steps[summary["best_iteration"]]["prompt"]


def test_a_stored_eval_run_and_baseline_still_gate(cli, tmp_path):
    project = shutil.copytree(FIXTURES / "evals-1", tmp_path / "project")
    stored = json.loads((project / "promptops/runs/candidate/loop_gate.json").read_bytes())
    gated = cli("gate", "promptops/runs/candidate", "--policy", "triage", "--json", cwd=project)
    assert json.loads(gated.stdout)["regression"]["baseline"] == stored["baseline"]


def cut_run(provider, api, folder):
    cut = json.loads((RECORDED / f"cut-{provider}.json").read_text(encoding="utf-8"))
    restore_cache(cut, api.url)
    edited = system_text(cut["bodies"][-1])
    api.script = lambda call: proposal(edited) if call.is_proposal else None
    return shutil.copy(RECORDED / f"cut-{provider}.jsonl", folder), cut["bodies"]


def test_a_run_cut_in_mid_pass_pays_only_for_the_rest(api, tmp_path):
    log, paid = cut_run("anthropic", api, tmp_path)
    assert records(loop.resume(log))[-1]["final_iteration"] == 1
    assert loop.verify(log).mismatch is None
    of_edit = [call for call in api.calls if call.system == system_text(paid[-1])]
    assert 0 < len(of_edit) < 24


def test_a_cut_run_whose_request_had_another_form_is_refused_with_the_step(api, tmp_path):
    log, _ = cut_run("openai", api, tmp_path)
    for step in (lambda: loop.resume(log), lambda: loop.export(log, format="request")):
        with pytest.raises(loop.LoopError, match="loop run --from"):
            step()
    assert api.calls == []
    assert loop.verify(loop.run(from_log=log, max_iterations=0, out=tmp_path / "next.jsonl"))


def system_text(body):
    fields = json.loads(body)
    return fields["system"][0]["text"] if "system" in fields else fields["messages"][0]["content"]


def restore_cache(cut, url):
    """A key is a hash that covers the server's address, so each is made again for this port."""
    script = "\n".join([*cut["cache"], "PRAGMA user_version = 1;"])
    for key, hashed in cut["keys"].items():
        here = hashlib.sha256(hashed.replace("URL", url, 1).encode()).hexdigest()
        script = script.replace(key, here)
    with sqlite3.connect(Path(os.environ["LOOP_CACHE_DIR"], "replies.sqlite3")) as cache:
        cache.executescript(script)
