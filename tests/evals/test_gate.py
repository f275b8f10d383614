import shutil
from pathlib import Path
from xml.etree import ElementTree

import markdown
import pytest

from loop.errors import LoopError
from loop.evals.evidence.stored import is_run_folder
from loop.evals.gate import load_run
from tests.evals.workspace import CASE_IDS, MILLISECONDS, RATIO

FROZEN = Path(__file__).parent.parent / "fixtures/evals-1"


def gate(project, before, after, *more):
    """The prompts name the cases that they get wrong."""
    project.prompt(f"{before} {{{{text}}}}")
    project.eval("old")
    assert project.loop("baseline", "v1", "old").code == 0
    project.prompt(f"{after} {{{{text}}}}")
    project.eval("new")
    return project.loop("gate", "new", "--baseline", "v1", "--policy", "strict", *more)


@pytest.mark.parametrize(
    ("rule", "after", "status"),
    [
        ({"allowed_delta": 0.1}, "c0 c1 c2", "pass"),
        ({"allowed_delta": 0.09}, "c0 c1 c2", "fail"),
        ({"allowed_delta": 0}, "", "pass"),
        ({"floor": 0.7}, "c0 c1 c2", "pass"),
        ({"floor": 0.75, "allowed_delta": 1}, "c0 c1 c2", "fail"),
        ({"allowed_delta": 0, "severity": "warning"}, "c0 c1 c2", "warning"),
        ({"allowed_delta": 1}, "c0 c1 c2 c3 c4 c5", "fail"),
    ],
)
def test_rules_are_inclusive_and_a_failing_candidate_fails(project, rule, after, status):
    project.policy(**rule)
    ended = gate(project, "c0 c1", after, "--json", "--junit", "junit.xml")
    assert (ended.json["status"], ended.code) == (status, 0 if status == "pass" else 2)
    failures = ElementTree.parse("junit.xml").find("testsuite").get("failures")
    assert (failures == "0") == (status == "pass")


@pytest.mark.parametrize(
    ("rule", "code"),
    [
        ({"allowed_delta": 5}, 0),
        ({"allowed_delta": 4}, 2),
        ({"floor": 115}, 0),
        ({"floor": 114}, 2),
    ],
)
def test_rules_turn_round_when_lower_is_better(project, rule, code):
    project.metrics(right=RATIO, latency=MILLISECONDS)
    project.policy(metric="latency", direction="lower_is_better", **rule)
    ended = gate(project, "", "xxxxx", "--json")
    assert (ended.code, ended.json["regression"]["flips"]) == (code, [])


def test_rules_apply_to_each_model(project):
    project.suite(model_matrix=["c0c1", "m"])
    project.policy(allowed_delta=0.1)
    rules = gate(project, "", "c0 c1", "--json").json["regression"]["rules"]
    assert {rule["model"]: rule["passed"] for rule in rules} == {"c0c1": True, "m": False}


def test_the_gate_lists_flips_and_flaky_cases_with_an_interval(project):
    project.cases([*CASE_IDS, "flaky"])
    project.metrics(right=RATIO, latency=MILLISECONDS)
    project.suite(trials=2)
    ended = gate(project, "c0", "c1 c2 c3")
    assert ended.code == 2
    assert "3 cases worse, 1 better" in ended.out
    assert "Flaky cases" in ended.out
    run = load_run(project.root / "new")
    flips = [(flip.case_id, flip.worse) for flip in run.regression.flips]
    assert flips == [("c1", True), ("c2", True), ("c3", True), ("c0", False)]
    assert (run.regression.flips[0].before, run.regression.flips[0].after) == (
        "text of c1",
        "no idea",
    )
    assert [(case.case_id, case.scores) for case in run.flaky] == [("flaky", {"right": [1, 0]})]
    change = run.regression.rules[0].change
    assert change.interval[0] < change.delta == pytest.approx(-2 / 11)
    assert change.interval[1] > 0
    assert (run.status, run.verdict) == ("pass", "fail")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda project: project.cases(CASE_IDS[1:]), "differ in dataset"),
        (lambda project: project.metrics(right=RATIO | {"version": "2"}), "differ in evaluators"),
        (lambda project: project.suite(id="other"), "differ in suite id"),
        (lambda project: project.suite(model_matrix=["n"]), "differ in models"),
        (lambda project: project.suite(trials=2), "differ in trials"),
        (lambda project: project.suite(sampling_config={"top_p": 1}), "differ in sampling"),
        (lambda project: project.edit("promptops/harnesses/echo.yaml", a=1), "different adapters"),
        (lambda project: project.policy(metric="other", floor=1), "did not measure"),
        (lambda project: project.policy(direction="lower_is_better", floor=1), "evaluator says"),
        (lambda project: project.policy(), "needs floor, allowed_delta or both"),
    ],
)
def test_runs_that_cannot_be_compared_are_an_error(project, change, message):
    project.eval("old")
    change(project)
    project.eval("new")
    ended = project.loop("gate", "new", "--baseline", "old", "--policy", "strict")
    assert ended.code == 1
    assert message in ended.err


def test_the_gate_admits_only_the_named_adapter(project):
    project.eval()
    project.adapter("crash", name="edited")
    codes = [
        project.loop("gate", "run", "--adapter", adapter).code
        for adapter in ("promptops/harnesses/echo.yaml", "edited", "builtin", "")
    ]
    assert codes == [0, 1, 1, 1]


def test_a_baseline_outlives_its_run_and_a_move_of_the_project(project, monkeypatch):
    project.eval("old")
    assert project.loop("baseline", "s", "v1", "old", "--adapter", "echo").code == 0
    (project.root / "old").rename(project.root / "new")
    clone = shutil.copytree(project.root, project.root.with_name(project.root.name + "-clone"))
    shutil.rmtree(project.root / "derived-index")
    monkeypatch.chdir(clone)
    for named in ([], ["--baseline", "s-v1"], ["--baseline", "derived-index/baselines/s-v1.json"]):
        assert project.loop("gate", "new", "--policy", "strict", *named).code == 0


def test_a_baseline_record_of_apastra_points_at_its_run(project):
    project.eval("old")
    project.loop("baseline", "v1", "old")
    shutil.rmtree(project.root / "derived-index/baselines/s-v1")
    project.edit("derived-index/baselines/s-v1.json", run_path=str(project.root / "old"))
    assert project.loop("gate", "old", "--policy", "strict").code == 0


def test_a_baseline_cannot_change(project):
    gate(project, "", "c0")
    record = project.read("derived-index/baselines/s-v1.json")
    assert "exists and cannot change" in project.loop("baseline", "v1", "new").err
    assert project.read("derived-index/baselines/s-v1.json") == record
    shutil.copytree("new", "derived-index/baselines/s-v1", dirs_exist_ok=True)
    assert "replaced by another" in project.loop("gate", "new", "--policy", "strict").err


@pytest.mark.parametrize("thresholds", [None, {"right": 2}])
def test_only_a_passing_run_is_a_baseline(project, thresholds):
    project.suite(thresholds=thresholds)
    project.eval()
    assert project.loop("baseline", "v1", "run").code == 1
    assert project.loop("gate", "run", "--baseline", "run", "--policy", "strict").code == 1
    assert not (project.root / "derived-index").exists()


@pytest.mark.parametrize("words", [["../up"], [""], ["other-suite", "v1"], []])
def test_a_baseline_needs_a_plain_name_and_its_own_suite(project, words):
    project.eval()
    assert project.loop("baseline", *words, "run").code == 1
    assert not (project.root / "derived-index").exists()


def test_a_baseline_without_a_policy_is_an_error(project):
    project.eval()
    assert project.loop("gate", "run", "--baseline", "run").code == 1


def test_text_stays_text_in_every_report(project):
    hostile = "<b>|`[x](y) @all \x1b[31m\n# 😀]]>"
    project.cases([*CASE_IDS[:3], hostile])
    ended = gate(project, "", hostile, "--junit", "out/junit.xml", "--markdown", "out/summary.md")
    assert "\x1b" not in ended.out
    assert "<b>|`[x](y) @all" in ElementTree.parse("out/junit.xml").find(".//failure").text
    summary = (project.root / "out/summary.md").read_text(encoding="utf-8")
    page = ElementTree.fromstring(f"<p>{markdown.markdown(summary, extensions=['tables'])}</p>")
    assert page.find(".//b") is None
    assert page.find(".//a") is None
    assert len(page.findall("table")[-1].findall("tbody/tr/td")) == 5
    assert any("`[x](y) @all" in code.text for code in page.iter("code"))


def test_an_error_replaces_the_reports_of_an_earlier_pass(project):
    project.eval()
    command = ("gate", "run", "--junit", "junit.xml", "--markdown", "summary.md")
    assert project.loop(*command).code == 0
    (project.root / "run/cases.jsonl").unlink()
    assert project.loop(*command).code == 1
    assert "cases.jsonl is missing" in ElementTree.parse("junit.xml").find(".//error").text
    assert (project.root / "summary.md").read_text().startswith("## ERROR")


def test_compare_sets_models_and_runs_side_by_side(project):
    project.eval("first", "--models", "m", "c0c1c2c3c4c5")
    project.cases(CASE_IDS[:2])
    project.eval("second")
    first, weak, other = project.loop("compare", "first", "second", "--json").json
    assert (first["status"], weak["status"]) == ("pass", "fail")
    assert weak["changes"]["right"]["delta"] == pytest.approx(-0.6)
    assert other["changes"] is None
    text = project.loop("compare", "first", "second").out
    assert "-0.6 (" in text
    assert "other cases or evaluators" in text


def test_a_gate_record_of_a_later_format_is_refused_by_name(project):
    gate(project, "", "")
    project.edit("new/loop_gate.json", format_version=2)
    with pytest.raises(LoopError, match="upgrade loop-replay"):
        load_run(project.root / "new")


def test_the_frozen_run_and_baseline_of_format_1_open_whole(empty):
    folder = FROZEN / "promptops/runs/candidate"
    assert is_run_folder(folder)
    assert not is_run_folder(FROZEN)
    run = load_run(folder)
    assert (run.status, run.verdict, run.trials, len(run.cases)) == ("pass", "fail", 2, 6)
    assert [flip.case_id for flip in run.regression.flips] == ["slow-dashboard"]
    assert run.regression.rules[0].change.delta == pytest.approx(-1 / 6)

    shutil.copytree(FROZEN, empty.root, dirs_exist_ok=True)
    flags = ("--policy", "triage", "--adapter", "builtin")
    assert empty.loop("gate", "promptops/runs/candidate", *flags).code == 2
    assert empty.loop("gate", "derived-index/baselines/triage-first", *flags).code == 0


def test_with_cases_added_the_gate_can_compare_those_that_both_runs_share(project):
    project.eval("old")
    kept = project.read("promptops/datasets/d.jsonl")[1:]
    kept[0]["inputs"]["text"] = "edited"
    project.write("promptops/datasets/d.jsonl", [{"case_id": "x9", "inputs": {"text": ""}}, *kept])
    project.prompt("x9 c1 c2 {{text}}")
    project.eval("new")
    command = ("gate", "new", "--baseline", "old", "--policy", "strict")
    assert "or pass --shared-cases" in project.loop(*command).err
    ended = project.loop(*command, "--shared-cases")
    assert (ended.code, "leaves out 2 of this run's and 2 of the" in ended.out) == (2, True)
    regression = load_run(project.root / "new").regression
    assert regression.rules[0].change.delta == -1 / 8
    assert (regression.only_in_run, regression.only_in_baseline) == (["x9", "c1"], ["c0", "c1"])
    assert regression.baseline_template == "Say {{text}}"


def test_cases_that_did_not_change_give_a_wide_interval_or_none(project):
    project.cases(CASE_IDS[:6])
    project.metrics(right=RATIO, latency=MILLISECONDS)
    rule = {"severity": "blocker", "allowed_delta": 0}
    rules = [
        rule | {"metric": "right", "direction": "higher_is_better"},
        rule | {"metric": "latency", "direction": "lower_is_better"},
    ]
    project.write("promptops/policies/strict.yaml", {"baseline": "v1", "rules": rules})
    shown = gate(project, "", "").out
    assert "-0.5 to +0.5" in shown and "no interval" in shown
    changes = [rule.change for rule in load_run(project.root / "new").regression.rules]
    assert [change.verdict for change in changes] == ["no_detectable_change", "not_measurable"]


@pytest.mark.parametrize("flag", ["--junit", "--markdown"])
def test_a_report_replaces_no_file_of_the_users_and_nothing_runs(project, flag):
    project.write("README.md", "## PASS: how we test\n\n- Carefully\n")
    project.write("unit.xml", '<?xml version="1.0"?><testsuites><testsuite name="pytest">')
    for name in ("README.md", "unit.xml", "promptops/suites/s.yaml", "promptops/datasets/d.jsonl"):
        before = (project.root / name).read_bytes()
        for ended in (project.eval("run", flag, name), project.loop("gate", "none", flag, name)):
            assert (ended.code, "already exists and is not an eval's" in ended.err) == (1, True)
        assert (project.root / name).read_bytes() == before
    assert not (project.root / "run").exists()


def test_githubs_job_summary_is_added_to(project, monkeypatch):
    summary = project.write("summary", "# An earlier command's\n")
    monkeypatch.setenv("GITHUB_STEP_SUMMARY", str(summary))
    assert project.eval("run", "--markdown", summary).code == 0
    assert summary.read_text().startswith("# An earlier command's\n\n## PASS: s")


def test_a_run_that_holds_a_key_cannot_be_a_baseline(project, monkeypatch):
    monkeypatch.setenv("SERVICE_TOKEN", "made-up-token-0123")
    project.adapter("key as output")
    assert "the adapter wrote SERVICE_TOKEN" in project.eval().err
    monkeypatch.delenv("SERVICE_TOKEN")
    ended = project.loop("baseline", "v1", "run")
    assert (ended.code, "SERVICE_TOKEN" in ended.err) == (1, True)
    assert not (project.root / "derived-index").exists()
