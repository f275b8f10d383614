"""The examples of apastra's README, read from where it lies, with `loop` for `apastra`."""

import json
import re
import shlex
import subprocess

import pytest

from tests.fake_api import Says


@pytest.fixture
def readme(shared_data):
    return (shared_data.parent / "reference/apastra-readme.txt").read_text(encoding="utf-8")


def block(readme, first, last):
    """From the line that starts with `first` through the next that starts with `last`."""
    pattern = rf"^(?={re.escape(first)})(?:.*\n)*?{re.escape(last)}.*\n"
    return re.search(pattern, readme, re.MULTILINE)[0]


def command(readme, verb):
    return shlex.split(re.search(rf"\.agent/bin/apastra ({verb} [^;\n]*)", readme)[1])


@pytest.mark.parametrize("name", ["classify-email-smoke", "agent-run-readiness"])
def test_the_quick_evals(empty, readme, name):
    path = empty.write(f"promptops/evals/{name}.yaml", block(readme, f"id: {name}", "  pass_rate"))
    empty.adapter()
    assert empty.loop("validate").code == 0
    assert empty.loop("quick-eval", path, "--adapter", "echo", "--models", "m").code == 0


def test_the_suite_its_baseline_and_its_gate(empty, readme, api, in_process):
    for name, first, last in (
        ("prompts/summarize-v1.yaml", "id: summarize-v1", "template"),
        ("datasets/summarize-smoke.jsonl", '{"case_id": "case-1"', "{"),
        ("evaluators/contains-keywords.yaml", "id: keyword-check", "  keyword_recall"),
        ("suites/summarize-smoke.yaml", "id: smoke", "thresholds"),
    ):
        empty.write(f"promptops/{name}", block(readme, first, last))
    empty.adapter(name="local")
    empty.policy(metric="keyword_recall", allowed_delta=0)
    run, adapter = "promptops/runs/candidate", "promptops/harnesses/local.yaml"
    gate = [
        run if "run-dir" in w else adapter if "your-" in w else w for w in command(readme, "gate")
    ]
    for arguments in (
        ["validate"],
        command(readme, "eval"),
        gate,
        ["baseline", "smoke", "v1", run, "--adapter", adapter],
        [*gate, "--baseline", "v1", "--policy", "promptops/policies/strict.yaml"],
    ):
        assert empty.loop(*arguments).code == 0

    api.script = lambda _: Says("Only the key.")
    ended = empty.loop("eval", "smoke", "--adapter", "builtin", "--models", "openai:m", "--json")
    assert (ended.code, ended.json["metrics"]) == (2, {"keyword_recall": 0.5})


def test_the_case_with_inline_assertions(empty, readme):
    path = empty.write("cases.jsonl", block(readme, '{"case_id": "agent-run-ready"', "{"))
    assert empty.loop("validate", path).code == 0


def test_the_scorer(empty, readme):
    *setup, scorer = block(readme, "printf ", "python3 ").replace("/tmp/", "./").splitlines()
    subprocess.run(["sh", "-c", "\n".join(setup)], check=True)
    files = shlex.split(scorer)[2:]
    ended = empty.loop("score", *files)
    assert (ended.code, ended.out) == (0, block(readme, '[{"assert_is-valid', "["))

    unjudged = [{"type": "contains", "value": "ham"}, {"type": "llm-rubric", "value": "polite"}]
    empty.write(files[1], json.dumps(unjudged))
    ended = empty.loop("score", *files)
    assert (ended.code, ended.out) == (1, block(readme, '[{"assert_contains": 0.0}', "["))
