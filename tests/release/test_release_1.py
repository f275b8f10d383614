"""What commit 995c6e3 released. A later release may add to it, and must pass these unedited."""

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
from tests.release import surface
from tests.release.surface import FIXTURES, MODELS, RECORDED

RELEASED = json.loads((RECORDED / "surface.json").read_text(encoding="utf-8"))


def records(path):
    return [json.loads(line) for line in Path(path).read_bytes().splitlines()]


@pytest.mark.parametrize("command", RELEASED["flags"])
def test_every_flag_stays_and_none_becomes_required(command):
    then, now = RELEASED["flags"][command], surface.flags()[command]
    assert then.keys() <= now.keys()
    assert [name for name, required in now.items() if required and not then.get(name)] == []


@pytest.mark.parametrize("name", RELEASED["functions"])
def test_every_argument_stays_in_its_place(name):
    then, now = RELEASED["functions"][name], surface.arguments(surface.public(name))
    positional = [argument["name"] for argument in then if argument["kind"] != "KEYWORD_ONLY"]
    assert [argument["name"] for argument in now[: len(positional)]] == positional
    assert {argument["name"] for argument in then} <= {argument["name"] for argument in now}
    required = [{a["name"] for a in side if a["required"]} for side in (now, then)]
    assert required[0] <= required[1]


def test_every_option_of_a_run_is_still_taken(tmp_path):
    limits = {"max_iterations": 0, "token_budget": 9, "cost_budget": 1, "concurrency": 2}
    search = {"seed": 1, "target": 0.5, "plateau": 2, "policy": "pareto", "candidates": 2}
    others = {"model": "local:words", "retries": 1, "batch": False, "max_prompt_chars": 900}
    options = limits | search | others
    assert asdict(loop.check(FIXTURES / "task-1", **options))["rows"] == 24
    log = loop.run(FIXTURES / "task-1", out=tmp_path / "run.jsonl", **options)
    assert loop.resume(log, retries=0, **limits) == log == tmp_path / "run.jsonl"


def test_commands_keep_their_exit_codes_and_json_keys(tmp_path):
    surface.lay_out(tmp_path)
    for then in RELEASED["endings"]:
        now = surface.ending(then["command"], tmp_path)
        assert (now["command"], now["code"]) == (then["command"], then["code"])
        assert set(then["keys"]) <= set(now["keys"]), then["command"]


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


@pytest.mark.parametrize("provider", MODELS)
def test_a_run_cut_in_mid_pass_sends_the_same_bodies_and_pays_only_for_the_rest(
    api, tmp_path, provider
):
    cut = json.loads((RECORDED / f"cut-{provider}.json").read_text(encoding="utf-8"))
    log = shutil.copy(RECORDED / f"cut-{provider}.jsonl", tmp_path)
    restore_cache(cut, api.url)
    edited = system_text(cut["bodies"][-1])
    api.script = lambda call: proposal(edited) if call.is_proposal else None
    assert records(loop.resume(log))[-1]["final_iteration"] == 1
    assert loop.verify(log).mismatch is None

    baseline = cut["bodies"][:24]
    start = json.dumps(system_text(baseline[0]))
    whole_pass = {body.replace(start, json.dumps(edited)) for body in baseline}
    assert sorted(surface.classifier_bodies(api)) == sorted(whole_pass - set(cut["bodies"]))
    assert 0 < len(surface.classifier_bodies(api)) < 24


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
