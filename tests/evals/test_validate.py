import shlex

import pytest

FAULTS = [
    ("suites/triage.yaml", "trials: 1", "trails: 1", "8: trails: unknown key"),
    ("suites/triage.yaml", "trials: 1", "trials: true", "8: trials: must be a whole number"),
    ("suites/triage.yaml", "prompt: triage", "prompt: lost", "3: prompt: no file in"),
    ("suites/triage.yaml", "accuracy: 0.8", "acuracy: 0.8", "10: thresholds.acuracy: no evaluator"),
    (
        "prompts/triage.yaml",
        "{ type: string }",
        "{ type: text }",
        "3: variables.message: not a JSON",
    ),
    ("prompts/triage.yaml", "id: triage", "name: triage", "1: id: missing"),
    ("datasets/triage.jsonl", "missing-invoice", "double-charge", "2: case_id: 'double-charge'"),
    (
        "datasets/triage.jsonl",
        '"I forgot my password."',
        "7",
        "5: inputs.message: 7 is not of type",
    ),
    ("datasets/triage.jsonl", '"injection",', '"injection"', "6: not valid JSON"),
    (
        "evaluators/triage.yaml",
        "higher_is_better",
        "up",
        "5: metric_definitions.accuracy.direction",
    ),
    (
        "evaluators/triage.yaml",
        "[accuracy]",
        "[accuracy, f1]",
        "4: metric_definitions: must define",
    ),
    ("policies/triage.yaml", "0.05", "-1", "6: rules[0].allowed_delta"),
    ("policies/triage.yaml", "metric: accuracy", "metric: f1", "3: rules[0].metric: no evaluator"),
    ("policies/triage.yaml", "higher_is", "lower_is", "4: rules[0].direction: differs"),
    ("evals/triage-smoke.yaml", "type: contains", "type: regexp", "21: cases[0].assert[1]: unsupp"),
]


def damage(workspace, name, old, new):
    text = (workspace.root / "promptops" / name).read_text()
    workspace.write(f"promptops/{name}", text.replace(old, new))


@pytest.mark.parametrize(("name", "old", "new", "message"), FAULTS)
def test_a_fault_is_named_once_by_file_line_and_key(empty, name, old, new, message):
    empty.loop("scaffold")
    damage(empty, name, old, new)
    ended = empty.loop("validate")
    assert ended.code == 1
    assert ended.out.startswith(f"promptops/{name}:{message}")
    assert ended.out.endswith("Problems: 1.\n")


def test_faults_in_several_files_are_reported_together(empty):
    empty.loop("scaffold", "sub")
    empty.root /= "sub"
    for fault in (FAULTS[0], FAULTS[6], FAULTS[11]):
        damage(empty, *fault[:3])
    empty.write("promptops/harnesses/a.yaml", "id: a\nentrypoint: run\n")
    empty.write("promptops/harnesses/package.json", {"name": "not an adapter"})
    for path in ("sub", "sub/promptops"):
        named = {line.split("/")[2] for line in empty.loop("validate", path).out.split("\n")[:-2]}
        assert named == {"suites", "datasets", "policies", "harnesses"}
    assert empty.loop("validate", "sub/promptops/prompts/triage.yaml").code == 0


def test_what_has_no_effect_is_a_warning(project):
    project.write("promptops.config.yaml", "defaults:\n  modle: m\n")
    project.prompt("{{text}} {{txet}}")
    ended = project.loop("validate")
    assert ended.code == 0
    assert "promptops.config.yaml:2: defaults.modle: has no effect" in ended.err
    assert "{{txet}} is not a variable" in ended.err


def test_nothing_to_check_and_no_cases_are_errors(empty):
    assert empty.loop("validate").code == 1
    empty.fill().cases([])
    assert "d.jsonl:1: has no cases" in empty.loop("validate").out
    assert empty.eval().code == 1


def test_the_starter_passes_by_its_own_printed_commands(empty, in_process):
    printed = empty.loop("scaffold").out.split("\n")
    commands = [shlex.split(line)[1:] for line in printed if line.startswith("  loop ")]
    commands += [["validate"], ["quick-eval", "triage-smoke"]]
    assert [empty.loop(*command).code for command in commands] == [0] * 6


def test_the_starter_overwrites_nothing(empty):
    mine = empty.write("promptops/suites/triage.yaml", "mine")
    assert "already exists" in empty.loop("scaffold").err
    assert [path for path in empty.root.rglob("*") if path.is_file()] == [mine]
    assert mine.read_text() == "mine"
