import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.evals.workspace import CASE_IDS, RATIO

DOCS = Path(__file__).parents[2] / "docs"


def commit(workspace):
    """Returns the new commit's hash."""
    git = ["git", "-c", "user.name=t", "-c", "user.email=t@example.com", "-c", "commit.gpgsign=0"]
    for words in ("init -q", "add -A", "commit -q --allow-empty -m change", "rev-parse HEAD"):
        printed = subprocess.check_output([*git, *words.split()], cwd=workspace.root, text=True)
    return printed.strip()


def ci_gate(project, revision, mode, *more, suite="s", adapter="echo", folder="run"):
    flags = ("--adapter", adapter, "--revision", revision, "--mode", mode, "--run-dir", folder)
    return project.loop("ci-gate", suite, *flags, *more)


def reason(ended):
    error = json.loads(ended.err)
    assert (ended.code, ended.out, error["status"]) == (1, "", "error")
    return error["reason"]


def test_both_modes_pass_and_a_worse_commit_fails(project):
    revision = commit(project)
    for mode in ("execute", "evidence"):
        ended = ci_gate(project, revision, mode)
        assert (ended.code, ended.json["status"]) == (0, "pass")
    project.loop("baseline", "v1", "run")
    project.prompt("c0 c1 {{text}}")
    flags = ("--baseline", "v1", "--policy", "strict", "--markdown", "summary.md")
    ended = ci_gate(project, commit(project), "execute", *flags, folder="next")
    assert (ended.code, ended.json["status"]) == (2, "fail")
    assert "Cases that got worse" in (project.root / "summary.md").read_text()


def test_evidence_of_anything_else_is_refused(project):
    project.write("promptops/suites/t.yaml", project.read("promptops/suites/s.yaml") | {"id": "t"})
    project.adapter("crash", name="other")
    revision = commit(project)
    assert "not an eval run folder" in reason(ci_gate(project, revision, "evidence"))
    ci_gate(project, revision, "execute")
    assert "is a run of s, not of t" in reason(ci_gate(project, revision, "evidence", suite="t"))
    assert "not produced by" in reason(ci_gate(project, revision, "evidence", adapter="other"))
    project.eval("other", "--models", "n")
    assert "differ in models" in reason(ci_gate(project, revision, "evidence", folder="other"))
    for change, what in (
        (lambda: project.prompt("Now {{text}}"), "prompt"),
        (lambda: project.cases(CASE_IDS[1:]), "dataset"),
        (lambda: project.metrics(right=RATIO | {"version": "2"}), "evaluators"),
        (lambda: project.suite(thresholds={"right": 0}), "suite"),
    ):
        change()
        assert reason(ci_gate(project, revision, "evidence")).endswith(f"differ in {what}")
        project.fill()
    assert f"was run at {revision}" in reason(ci_gate(project, commit(project), "evidence"))


def test_what_cannot_pass_is_refused_before_the_adapter_runs(project):
    assert "no revision" in reason(ci_gate(project, "0" * 40, "execute"))
    revision = commit(project)
    for given, more, message in (
        ("HEAD", [], "full hash"),
        ("0" * 40, [], "the checkout is at"),
        (revision, ["--baseline", "v1"], "needs --policy"),
        (revision, ["--policy", "strict"], "nor a baseline"),
    ):
        assert message in reason(ci_gate(project, given, "execute", *more))
    assert ci_gate(project, revision, "guess").code == 1
    assert not (project.root / "run").exists()


def test_compare_runs_each_model_in_turn(project):
    project.metrics(exact_match_score=RATIO)
    project.suite(thresholds={"exact_match_score": 0.9}, budgets={"cost_budget": 1, "time": 200})
    flags = ("--adapter", "echo", "--output-dir", "both")
    ended = project.loop("compare", "s", "--models", "m", "c0c1", *flags)
    summary = project.read("both/comparison.json")
    assert (ended.code, ended.json) == (2, summary)
    assert (summary["status"], summary["total_cost"]) == ("fail", 1)
    assert [result["status"] for result in summary["model_results"].values()] == ["pass", "fail"]
    assert summary["comparison_tradeoffs"]["quality"] == {"m": 1, "c0c1": 0.8}
    assert project.read("both/model-2/run_request.json")["budgets"]["cost_budget"] == 0.5
    assert project.loop("gate", "both/model-1").code == 0
    assert "must be an empty folder" in reason(project.loop("compare", "s", *flags))


@pytest.mark.parametrize(("fault", "message"), [("none", "cost budget"), ("crash", "exited")])
def test_an_overrun_or_an_incomplete_run_leaves_no_summary(project, fault, message):
    project.adapter(fault)
    project.suite(budgets={"cost_budget": 0.9}, model_matrix=["a", "b", "c"])
    assert message in reason(project.loop("compare", "s", "--adapter", "echo"))
    (folder,) = (project.root / "promptops/runs").glob("comparison-*")
    assert {path.name for path in folder.iterdir()} <= {"model-1", "model-2"}


def test_validate_checks_a_file_against_its_kind_alone(project):
    project.eval()
    project.loop("baseline", "v1", "run")
    project.suite(prompt="absent")
    quick = {"id": "q", "prompt": "Hi", "cases": [{"case_id": "a", "inputs": {}}]}
    files = {
        "prompt-spec": "promptops/prompts/p.yaml",
        "dataset-case": "promptops/datasets/d.jsonl",
        "evaluator": "promptops/evaluators/e.yaml",
        "suite": "promptops/suites/s.yaml",
        "quick-eval": project.write("q.yaml", quick),
        "regression-policy": "promptops/policies/strict.yaml",
        "harness-adapter": "promptops/harnesses/echo.yaml",
        "baseline": "derived-index/baselines/s-v1.json",
        "consumption-manifest": project.write("c.yaml", {"version": "1", "prompts": {}}),
        "prompt-package": project.write("p.json", {"id": "p", "specs": []}),
        "run-manifest": "run/run_manifest.json",
    }
    for kind, path in files.items():
        ended = project.loop("validate", kind, path)
        assert (ended.code, ended.json) == (0, {"status": "valid"})
        assert "missing" in reason(project.loop("validate", kind, "run/scorecard.json"))
    assert "no rows" in reason(
        project.loop("validate", "dataset-case", project.write("e.jsonl", []))
    )
    assert "use one of" in reason(project.loop("validate", "sweet", files["suite"]))


def test_the_workflows_own_command_passes_and_posts_the_summary(empty, in_process):
    commit(empty)
    empty.loop("scaffold", "my app", "--workflow")
    step = empty.read(".github/workflows/gate-triage.yml")["jobs"]["gate"]["steps"][-1]
    empty.enter(step["working-directory"])
    empty.loop("eval", "triage", "--output-dir", "first")
    empty.loop("baseline", "first", "first")
    command = step["run"].replace("$GITHUB_SHA", commit(empty)).replace("$", "")
    assert empty.loop(*shlex.split(command)[1:]).code == 0
    assert "### Rules" in (empty.root / "GITHUB_STEP_SUMMARY").read_text()


def test_a_project_with_suites_gets_the_workflow_alone(project):
    project.write("promptops/suites/$(t).yaml", "")
    assert "name the suite to gate" in project.loop("scaffold", "--workflow").err
    assert "cannot stand in" in project.loop("scaffold", "--workflow", "--suite", "$(t)").err
    written = project.loop("scaffold", "--workflow", "--suite", "s").out
    assert written.startswith("Wrote\n  .github/workflows/gate-s.yml\n\n")


def test_every_workflow_passes_actionlint(empty):
    if not shutil.which("actionlint"):
        pytest.skip("actionlint is not on PATH")
    empty.loop("scaffold", "--workflow")
    workflows = [*empty.root.glob(".github/workflows/*")]
    for page in DOCS.rglob("*.md"):
        blocks = re.findall(r"^```ya?ml\n(.*?)^```", page.read_text("utf-8"), re.M | re.S)
        for number, block in enumerate(blocks):
            if "jobs" in yaml.safe_load(block):
                workflows.append(empty.write(f"{page.stem}-{number}.yml", block))
    assert len(workflows) > 1
    linted = subprocess.run(["actionlint", *workflows], capture_output=True, text=True)
    assert (linted.returncode, linted.stdout) == (0, "")
