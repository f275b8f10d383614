import json
import multiprocessing
import os
import signal
import time
from types import SimpleNamespace

import pytest

from loop.evals.runner import run_adapter
from tests.evals.workspace import assert_children_ended

REJECTED = {
    "changed request": "the adapter changed run_request.json",
    "wrong model": "model_ids: is ['other']",
    "wrong model in a case": "cases.jsonl:1: model_id: 'other' was not requested",
    "wrong digest": "resolved_digests.prompt_digest: is not the request's digest",
    "wrong adapter": "harness_identifier: is 'other'",
    "wrong version": "harness_version: is '9'",
    "wrong sampling": "sampling_config: is",
    "wrong unit": "metric_definitions.right.unit: differs",
    "not measured": "execution_mode",
    "old status": "status",
    "unknown manifest key": "mood: unknown key",
    "no cost": "total_cost: missing",
    "missing file": "scorecard.json is missing",
    "own verdict": "the adapter wrote evaluation.json",
    "missing case": "missing case 'c9'",
    "duplicate case": "cases.jsonl:11: case_id: duplicate case 'c0'",
    "unknown case": "case_id: 'other' was not requested",
    "missing trial": "expected 1 to 2, found [1]",
    "duplicate trial": "expected 1 to 2, found [1, 1]",
    "missing output": "per_trial_outputs[0].output: missing",
    "missing score": "evaluator_outputs.right: missing",
    "extra score": "evaluator_outputs.bonus: this metric was not requested",
    "nan score": "evaluator_outputs.right: not a finite number",
    "infinite score": "evaluator_outputs.right: not a finite number",
    "huge score": "evaluator_outputs.right",
    "boolean score": "evaluator_outputs.right: must be a number",
    "text score": "evaluator_outputs.right: must be a number",
    "wrong mean": "but the mean of the trials is 1.0",
    "artifact above": "points outside the run folder",
    "artifact absolute": "points outside the run folder",
    "artifact link": "goes through a symbolic link",
    "artifact in linked folder": "goes through a symbolic link",
    "artifact changed": "is not the digest of the file's bytes",
}


@pytest.mark.parametrize("fault", REJECTED)
def test_bad_evidence_is_rejected_and_never_gated(project, fault):
    project.suite(trials=2, budgets={"cost_budget": 1})
    project.adapter(fault)
    ended = project.eval("run", "--json")
    assert (ended.code, ended.json["status"]) == (1, "error")
    assert REJECTED[fault] in ended.err
    assert project.loop("gate", "run").code == 1


def test_good_evidence_is_sealed_with_the_protocols_keys(project, monkeypatch):
    monkeypatch.setattr("loop.evals.runner.run_adapter", run_adapter)
    assert project.eval().code == 0
    assert set(project.read("run/invocation.json")) == {
        *("adapter_digest", "adapter_id", "adapter_version", "request_digest", "exit_code")
    }
    evaluation = project.read("run/evaluation.json")
    assert (evaluation["status"], evaluation["metrics"]) == ("pass", {"right": 1})
    pinned = evaluation["artifact_digests"] | {
        "run_request.json": evaluation["request_digest"],
        "invocation.json": evaluation["invocation_digest"],
    }
    assert len(pinned) == 6
    for name, digest in pinned.items():
        assert project.loop("digest", f"run/{name}").out.strip() == digest


def test_a_crash_is_no_pass_even_with_whole_evidence(project):
    project.adapter("crash")
    ended = project.eval()
    assert ended.code == 2
    assert "exited with code 7:\nout of luck" in ended.err
    assert project.loop("gate", "run").code == 1


@pytest.mark.parametrize("limit", [{"timeouts": {"run": 20}}, {"budgets": {"time": 20}}])
def test_a_timeout_ends_the_adapter_and_its_children(project, monkeypatch, limit):
    # The clock jumps once the children are there.
    clock = SimpleNamespace(monotonic=lambda: 21 if (project.root / "children").exists() else 0)
    monkeypatch.setattr("loop.evals.runner.time", clock)
    project.adapter("hang")
    project.suite(**limit)
    ended = project.eval()
    assert ended.code == 1
    assert "timed out after 20 s" in ended.err
    assert_children_ended(project)


@pytest.mark.parametrize("ending", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL])
def test_cancelling_the_command_ends_the_adapter_too(project, ending):
    project.adapter("hang")

    def evaluate():
        # A shell's background job inherits an ignored SIGINT.
        signal.signal(signal.SIGINT, signal.default_int_handler)
        os._exit(project.eval().code)

    command = multiprocessing.get_context("fork").Process(target=evaluate)
    command.start()
    while not (project.root / "children").exists() and command.is_alive():
        time.sleep(0.02)
    os.kill(command.pid, ending)
    command.join(30)
    assert command.exitcode not in (0, None)
    assert_children_ended(project)


def test_the_entrypoint_gets_no_shell(project):
    project.edit("promptops/harnesses/echo.yaml", entrypoint="true ; touch made $(touch made)")
    assert project.eval().code == 1
    assert not (project.root / "made").exists()


def test_an_adapter_that_cannot_start_is_named(project):
    project.edit("promptops/harnesses/echo.yaml", entrypoint="./absent")
    assert "cannot start the adapter ./absent" in project.eval().err


def test_the_output_folder_must_be_empty(project):
    kept = project.write("run/notes.txt", "mine")
    ended = project.eval()
    assert (ended.code, "must be an empty folder" in ended.err) == (1, True)
    assert [*kept.parent.iterdir()] == [kept]


def test_an_unfinished_run_is_set_aside_and_a_finished_one_is_not(project):
    project.adapter("crash")
    project.eval()
    project.adapter()
    again = project.eval()
    assert (again.code, "an unfinished run was moved" in again.err) == (0, True)
    (aside,) = project.root.glob("run.unfinished-*")
    assert (aside / "cases.jsonl").is_file()
    assert "evidence is never replaced" in project.eval().err


def test_evidence_may_be_larger_than_a_users_file(project, monkeypatch):
    monkeypatch.setattr("loop.evals.inputs.documents.MAX_JSON_BYTES", 1000)
    assert project.eval().code == project.loop("baseline", "v1", "run").code == 0
    assert project.loop("gate", "run", "--policy", "strict").code == 0


@pytest.mark.parametrize(
    ("name", "old", "new"),
    [
        ("cases.jsonl", "no idea", "text of c1"),
        ("run_request.json", "Say c1", "Say c2"),
        ("run_request.json", '"right": 0.95', '"right": 0.5'),
        ("run_request.json", '"source_revision": ', '"source_revision": "abc", "was": '),
        ("run_manifest.json", "0.5", "0.1"),
        ("evaluation.json", '"fail"', '"pass"'),
        ("invocation.json", '"adapter_digest": "sha256:', '"adapter_digest": "sha256:0'),
        ("trace.txt", "trace", "other"),
    ],
)
def test_the_gate_notices_an_edit_to_any_stored_file(project, name, old, new):
    project.prompt("Say c1 {{text}}")
    project.suite(thresholds={"right": 0.95})
    project.eval()
    assert project.loop("gate", "run").code == 2
    text = (project.root / "run" / name).read_text()
    assert old in text
    project.write(f"run/{name}", text.replace(old, new))
    assert project.loop("gate", "run").code == 1


def test_reformatting_stored_files_changes_nothing(project):
    project.eval()
    for path in (project.root / "run").glob("*.json"):
        text = json.dumps(json.loads(path.read_text()), sort_keys=True, indent="\t")
        project.write(f"run/{path.name}", "\ufeff" + text.replace("\n", "\r\n"))
    assert project.loop("gate", "run").code == 0
