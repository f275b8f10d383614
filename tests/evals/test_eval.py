import pytest

from loop.evals.inputs.digest import digest_value
from tests.evals.workspace import MILLISECONDS, RATIO

QUICK = """\
id: greet
prompt: "Greet {{ name }}"
cases:
  - case_id: short
    inputs: {name: Ada}
    assert: [{type: contains, value: Ada}]
thresholds: {pass_rate: 1.0}
"""


@pytest.mark.parametrize(
    ("thresholds", "status", "code"),
    [({"right": 0.7}, "pass", 0), ({"right": 0.71}, "fail", 2), (None, "not_evaluated", 2)],
)
def test_thresholds_are_inclusive_and_only_a_pass_exits_0(project, thresholds, status, code):
    project.prompt("c0 c1 c2 {{text}}")
    project.suite(thresholds=thresholds)
    for ended in (project.eval("run", "--json"), project.loop("gate", "run", "--json")):
        assert (ended.json["status"], ended.code) == (status, code)


@pytest.mark.parametrize(("limit", "code"), [(113, 0), (112, 2)])
def test_a_threshold_is_a_ceiling_when_lower_is_better(project, limit, code):
    project.metrics(latency=MILLISECONDS)
    project.suite(thresholds={"latency": limit})
    assert project.eval().code == code


@pytest.mark.parametrize(("budget", "failed"), [(0.5, []), (0.4, ["cost_budget"])])
def test_the_cost_budget_is_a_criterion(project, budget, failed):
    project.suite(budgets={"cost_budget": budget})
    ended = project.eval("run", "--json")
    assert (ended.json["failed_criteria"], ended.code) == (failed, 2 * len(failed))


@pytest.mark.parametrize(
    "models", [["a", "c0c1c2"], ["a,c0c1c2"], ["a", "--models", "c0c1c2"]], ids=str
)
def test_a_strong_model_cannot_hide_a_weak_one(project, models):
    project.suite(thresholds={"right": 0.8})
    ended = project.eval("run", "--json", "--models", *models)
    assert (ended.code, ended.json["metrics"]) == (2, {"right": 0.85})
    passed = {score["model"]: score["passed"] for score in ended.json["scorecard"]}
    assert passed == {"a": True, "c0c1c2": False}


def test_a_run_that_apastra_passed_by_pooling_opens_and_fails(project):
    project.suite(thresholds={"right": 0.8})
    project.eval("run", "--models", "a,c0c1c2")
    project.edit("run/evaluation.json", status="pass", failed_criteria=[])
    ended = project.loop("gate", "run", "--json")
    assert (ended.json["status"], ended.code) == ("fail", 2)


def test_a_failure_names_its_cases(project):
    project.prompt("c3 {{text}}")
    project.suite(thresholds={"right": 1})
    assert ["m", "c3", "right", "0", "no", "idea"] in map(str.split, project.eval().out.split("\n"))


def test_no_adapter_is_unsupported(project):
    ended = project.loop("eval", "s", "--json")
    assert (ended.json["status"], ended.code) == ("unsupported", 2)


@pytest.mark.parametrize(
    "arguments",
    [
        ["eval"],
        ["eval", "s", "--trials", "0"],
        ["eval", "s", "stray", "--adapter", "echo"],
        ["eval", "s", "--adapter", "echo", "--models", "a,a"],
        ["eval", "s", "--adapter", "echo", "--timeout", "nan"],
        ["eval", "s", "--adapter", "echo", "--trials", "999999999"],
        ["eval", "s", "--adapter", "echo", "--keep-requests"],
        ["eval", "absent", "--adapter", "echo"],
        ["gate", "absent"],
        ["gate", "--colour"],
        ["score", "only-one"],
    ],
    ids=" ".join,
)
def test_bad_usage_exits_1_and_starts_no_run(project, arguments):
    assert project.loop(*arguments).code == 1
    assert not (project.root / "promptops/runs").exists()


def test_the_request_holds_the_digests_of_the_files(project):
    project.write("promptops/datasets/more.jsonl", [{"case_id": "x", "inputs": {"text": "é"}}])
    project.suite(datasets=["d", "more"])
    project.eval()
    request = project.read("run/run_request.json")

    def digest(name):
        return project.loop("digest", f"promptops/{name}").out.strip()

    assert request["suite_digest"] == digest("suites/s.yaml")
    assert request["prompt_digest"] == digest("prompts/p.yaml")
    assert request["evaluator_digest"] == digest("evaluators/e.yaml")
    both = [digest("datasets/d.jsonl"), digest("datasets/more.jsonl")]
    group = {"domain": "apastra:asset-group:v2", "kind": "datasets", "digests": both}
    assert request["dataset_digest"] == digest_value(group)
    assert (request["revision_ref"], request["expected_case_ids"][-1]) == ("workspace", "x")


def test_references_resolve_by_file_name_then_by_id(project):
    tree = project.root / "promptops"
    (tree / "prompts/p.yaml").rename(tree / "prompts/other.yml")
    project.write("promptops/evaluators/decoy.yaml", {"id": "e"})
    project.write("promptops/datasets/d/dataset.jsonl", project.read("promptops/datasets/d.jsonl"))
    (tree / "datasets/d.jsonl").unlink()
    assert project.eval().code == 0
    project.write("promptops/prompts/twin.yaml", {"id": "p"})
    assert "share the id p" in project.eval("again").err


def test_a_reference_cannot_leave_its_folder(project):
    project.suite(prompt="../suites/s")
    assert "prompt: ../suites/s points outside" in project.eval().err


def test_flags_beat_the_suite_which_beats_the_config_found_upward(project, monkeypatch):
    defaults = {"adapter": "promptops/harnesses/echo.yaml", "model": "usual", "trials": 3}
    project.write(
        "promptops.config.yaml",
        {
            "defaults": defaults | {"temperature": 1, "max_tokens": 9},
            "thresholds": {"right": 0.9, "polite": 0.9, "of_another_suite": 1},
        },
    )
    project.metrics(right=RATIO, polite=RATIO)
    project.suite(model_matrix=None, sampling_config={"temperature": 0})
    monkeypatch.chdir(project.write("src/deep/file.txt", "").parent)
    assert project.loop("eval", "s", "--output-dir", "a").code == 0
    request = project.read("src/deep/a/run_request.json")
    assert (request["model_matrix"], request["trials"]) == (["usual"], 3)
    assert request["sampling_config"] == {"temperature": 0, "max_tokens": 9}
    assert request["thresholds"] == {"right": 0.5, "polite": 0.9}
    project.loop("eval", "s", "--output-dir", "b", "--trials", "2", "--models", "rare")
    request = project.read("src/deep/b/run_request.json")
    assert (request["model_matrix"], request["trials"]) == (["rare"], 2)


def test_a_suite_runs_by_its_path_from_outside_its_project(project, monkeypatch, tmp_path_factory):
    monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))
    suite = project.root / "promptops/suites/s.yaml"
    assert project.loop("eval", suite, "--adapter", "echo").code == 0
    assert len([*(project.root / "promptops/runs").iterdir()]) == 1


def test_a_quick_eval_needs_models_and_runs_one_trial(project):
    project.write("quick.yaml", QUICK)
    command = ("quick-eval", "quick.yaml", "--adapter", "echo", "--output-dir", "run")
    assert "name a model with --models" in project.loop(*command).err
    assert project.loop(*command, "--models", "m").code == 0
    request = project.read("run/run_request.json")
    assert (request["trials"], request["thresholds"]) == (1, {"pass_rate": 1})
    assert request["prompt"]["variables"] == {"name": {}}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("{name: Ada}", "{}", "quick.yaml:5: cases[0].inputs.name: missing"),
        ("{name: Ada}", "{name: a, b: c}", "cases[0].inputs.b: not a variable of the prompt"),
        ("[{type: contains, value: Ada}]", "[]", "quick.yaml:6: cases[0].assert: every case needs"),
        ("type: contains", "type: holds", "cases[0].assert[0]: unsupported_assertion"),
        ("thresholds", "treshold", "quick.yaml:7: treshold: unknown key"),
    ],
)
def test_a_bad_quick_eval_is_refused_with_its_place(project, old, new, message):
    project.write("quick.yaml", QUICK.replace(old, new))
    ended = project.loop("quick-eval", "quick.yaml", "--adapter", "echo", "--models", "m")
    assert ended.code == 1
    assert message in ended.err


def test_a_prompt_in_windows_1252_is_read_with_a_warning(project):
    path = project.root / "promptops/prompts/p.yaml"
    path.write_bytes(path.read_text().replace("Say", "Café €").encode("cp1252"))
    ended = project.eval()
    assert (ended.code, "p.yaml:1: read as windows-1252" in ended.err) == (0, True)
    assert project.read("run/run_request.json")["prompt"]["template"] == "Café € {{text}}"
