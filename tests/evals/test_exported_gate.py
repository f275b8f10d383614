"""From a real run to its suite: the same requests, the same scores, and a gate that notices."""

import json
import re
import shutil
import sys
from pathlib import Path

import pytest

import loop
from loop.evals.builtin.plan import exported_change, exported_predictor
from loop.evals.builtin.prompts import read_sampling
from loop.evals.inputs.specs import Prompt
from loop.inference.sources import LogSource
from loop.models.resolution import resolve_model
from loop.runlog.reader import read_log
from loop.ship.eval_suite import export_promptops
from tests.fake_api import Says
from tests.tickets import CUES, make_task, ticket_rows

FIXTURES = Path(__file__).parent.parent / "fixtures"
PROMPT = "Sort the ticket.\n- billing: invoice\n- login: password\n- shipping: parcel\n"
COLUMNS = 'text_columns = ["text", "Sent by"]'
OWN_SCHEMA = {
    "type": "object",
    "properties": {"why": {"type": "string"}, "result": {"type": "object"}},
}
TONE = '[axes.tone]\nrole = "tracked"\nlabels = ["calm", "angry"]'
STARS = dict(zip(CUES, "125", strict=True))
pytestmark = pytest.mark.usefixtures("in_process")


def task_file(top="", sections="", axis="", labels=tuple(CUES)):
    return (
        f'name = "t"\n{top}\n[data]\ntrain = "train.csv"\ntest = "test.csv"\n{sections}\n'
        f'[axes.topic]\nrole = "primary"\nlabels = {json.dumps(labels)}\n{axis}\n'
    )


def run_and_export(workspace, model, task, prompt=PROMPT, rows=None):
    rows = rows or [row | {"Sent by": "{{text}} Ada"} for row in ticket_rows(36)]
    folder = make_task(workspace.root / "task", rows[:-12], rows[-12:], prompt, task)
    workspace.write("task/message.md", "From {{Sent by}}: {{ text }} {not a field}")
    workspace.write("task/reply.json", OWN_SCHEMA)
    loop.run(folder, model=model, proposer="local:words", max_iterations=0, out="log.jsonl")
    log = read_log(workspace.root / "log.jsonl")
    export_promptops(LogSource.of(log), workspace.root)
    return log


def evaluate(folder):
    return loop.evaluate("t", adapter="builtin", output_dir=folder)


def guess(call):
    """Right on half the cue words."""
    words = re.findall(r"(\w+) trouble", call.user)
    return next((label for label, cues in CUES.items() if words[0] in cues[:2]), "billing")


def as_json(call):
    return json.dumps({"topic": guess(call), "tone": "calm"})


SHAPES = {
    "primary axis last": (task_file(sections=TONE), PROMPT, as_json),
    "columns": (task_file(COLUMNS), PROMPT, as_json),
    "template": (task_file(f'{COLUMNS}\ntemplate = "message.md"'), PROMPT, as_json),
    "placeholders": (task_file(COLUMNS), PROMPT + "{{Sent by}} wrote {{text}}", as_json),
    "json in words": (task_file(sections='[reply]\nformat = "json"'), PROMPT, as_json),
    "own schema": (
        task_file(sections='[reply]\nschema = "reply.json"', axis='reply_field = "result.is"'),
        PROMPT,
        lambda call: json.dumps({"why": "", "result": {"is": guess(call)}}),
    ),
    "free text": (
        task_file(
            sections='[reply]\nformat = "text"\nmax_tokens = 77\ntemperature = 0\neffort = "low"',
            axis="reply_pattern = 'so (\\w+)'",
        ),
        PROMPT,
        lambda call: f"Hmm, so login? No, so {guess(call)}.",
    ),
    "multi": (
        task_file(sections='[objective]\nname = "micro_f1"', axis='kind = "multi"'),
        PROMPT,
        lambda call: json.dumps({"topic": ["shipping", guess(call)]}),
    ),
    "scale with a gap": (
        task_file(
            sections='[objective]\nname = "weighted_kappa"',
            axis='kind = "ordinal"',
            labels=["1", "2", "5"],
        ),
        "Rate it.\n- 1: invoice\n- 2: password\n- 5: parcel\n",
        lambda call: json.dumps({"topic": STARS[guess(call)]}),
    ),
    "ordinal": (
        task_file(sections='[objective]\nname = "weighted_kappa"', axis='kind = "ordinal"'),
        PROMPT,
        as_json,
    ),
}


@pytest.mark.parametrize("model", ["openai:m", "local:words"])
@pytest.mark.parametrize("shape", SHAPES)
def test_the_first_eval_repeats_the_run_from_the_cache(empty, api, shape, model):
    task, prompt, reply = SHAPES[shape]
    api.script = lambda call: Says(reply(call))
    stars = [row | {"topic": STARS[row["topic"]]} for row in ticket_rows(36)]
    log = run_and_export(empty, model, task, prompt, stars if "gap" in shape else None)
    sent, api.calls = [call.body for call in api.calls], []
    result, logged = evaluate("run"), log.iterations[0].scores["B"]
    assert all(call.body in sent for call in api.calls) and len(api.calls) <= 20
    assert (result.passed, loop.validate().problems) == (True, [])
    assert result.metrics[log.metadata.objective.name] == pytest.approx(logged.objective)
    assert result.metrics["accuracy"] == pytest.approx(logged.accuracy)
    assert 0 < logged.objective < 1


OWN_REQUEST = {
    "model": "m",
    "seed": 7,
    "messages": [
        {"role": "system", "content": PROMPT},
        {"role": "user", "content": "Ticket: {{text}}"},
    ],
}
SWAP = '[swap]\ncolumns = ["text", "Sent by"]\nlabels = ["billing", "login"]'


@pytest.mark.parametrize(
    "task",
    [task_file('request = "request.json"'), task_file(COLUMNS, SWAP)],
    ids=["own request", "swap"],
)
def test_a_classifier_beyond_plain_messages_is_gated_as_it_was_run(empty, api, task):
    api.script = lambda call: Says(guess(call))
    empty.write("task/request.json", OWN_REQUEST)
    log = run_and_export(empty, "openai:m", task)
    sent, api.calls = [call.body for call in api.calls], []
    result = loop.evaluate("t", adapter="builtin", trials=2, keep_requests=True, output_dir="run")
    assert result.metrics["accuracy"] == pytest.approx(log.iterations[0].scores["B"].accuracy)
    assert len(api.calls) >= len(log.metadata.rows["B"]) and loop.validate().problems == []
    assert all(row["body"] in sent for row in empty.read("run/requests.jsonl"))
    assert all(call.body in sent for call in api.calls)

    name = "promptops/prompts/t.yaml"
    system, user = empty.read(name)["template"]
    empty.edit(name, template=[system | {"content": "Edited."}, user])
    api.script = lambda call: Says("no idea" if "Edited." in call.system else guess(call))
    assert evaluate("edited").metrics["accuracy"] == 0
    empty.edit(name, template=[system, user, user | {"role": "assistant"}, user])
    with pytest.raises(loop.LoopError, match="only the instructions"):
        evaluate("refused")


def test_examples_and_a_calibration_go_with_the_export(empty):
    task = make_task(empty.root / "task", ticket_rows(90), prompt=PROMPT, task=task_file())
    options = {"examples": 3, "calibrate": True, "max_iterations": 2, "target": 2}
    log = read_log(loop.run(task, model="local:words", out="log.jsonl", **options))
    export_promptops(LogSource.of(log), empty.root)
    best, stored = log.iterations[log.best], empty.read("promptops/prompts/t.yaml")["metadata"]
    assert best.examples or best.calibration
    assert [row["id"] for row in stored["predictor"].get("examples", [])] == best.examples
    assert evaluate("run").metrics["macro_f1"] == pytest.approx(best.scores["B"].objective)
    spec = Prompt(**empty.read("promptops/prompts/t.yaml"))
    on_another = exported_predictor(spec, read_sampling({}), resolve_model("anthropic"))
    assert exported_change(spec, on_another) == "drops its calibration"


def test_the_users_function_is_shown_what_the_run_showed_it(empty, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path])
    source = "seen = set()\ndef sort(*call):\n    seen.add(call)\n    return 'login'\n"
    empty.write("exported_sorter.py", source)
    run_and_export(empty, "python:exported_sorter:sort", *SHAPES["placeholders"][:2])
    seen = sys.modules["exported_sorter"].seen
    in_the_run = {*seen}
    assert evaluate("run").metrics["recall_login"] == 1
    assert seen == in_the_run


def test_a_log_of_format_1_is_exported_with_its_best_prompt(empty, api):
    shutil.copy(FIXTURES / "release-1/finished.jsonl", "log.jsonl")
    log = read_log(empty.root / "log.jsonl")
    export_promptops(LogSource.of(log), empty.root)
    loop.evaluate(log.metadata.task, adapter="builtin", models="anthropic")
    assert {call.system for call in api.calls} == {log.iterations[log.best].prompt}


class RareLabel:
    """A filter that catches the first few of B's rare rows: fewer if its prompt says so."""

    def __init__(self, workspace, api, objective=""):
        self.workspace, api.script = workspace, self.reply
        rows = [
            {"id": n, "text": f"row {n}", "topic": "rare" if n < 9 or n >= 94 else "fine"}
            | {"part": "B" if n < 90 else "A"}
            for n in range(112)
        ]
        rows[-1]["topic"] = "fine"
        task = task_file('split_column = "part"', objective, labels=["fine", "rare"])
        run_and_export(workspace, "openai:m", task, "Catch 2\n- fine: a\n- rare: b\n", rows)
        self.first = evaluate("first")
        loop.baseline("first", "first")

    def reply(self, call):
        caught = int(call.user.split()[1]) < int(call.system.split()[1])
        return Says(json.dumps({"topic": "rare" if caught else "fine"}))

    def gate(self, caught, **options):
        path = self.workspace.root / "promptops/prompts/t.yaml"
        path.write_text(re.sub(r"Catch \d+", f"Catch {caught}", path.read_text()))
        evaluate(f"catch-{caught}")
        return loop.gate(f"catch-{caught}", policy="t", **options)


def broken(result):
    return {rule.metric for rule in result.regression.rules if not rule.passed}


def test_the_gate_guards_each_labels_recall_also_on_shared_cases(empty, api):
    suite = RareLabel(empty, api, '[objective]\nname = "accuracy"')
    assert suite.first.metrics["recall_rare"] == pytest.approx(2 / 9)
    added = {"case_id": "new", "inputs": {"text": "row 500"}, "expected_outputs": {"topic": "rare"}}
    empty.write("promptops/datasets/t.jsonl", [*empty.read("promptops/datasets/t.jsonl"), added])
    same = suite.gate(2, shared_cases=True)
    assert {rule.change.delta for rule in same.regression.rules} == {0}
    lost = suite.gate(0, shared_cases=True)
    assert (same.status, lost.status, "recall_rare" in broken(lost)) == ("pass", "fail", True)
    assert [flip.expected for flip in lost.regression.flips] == [{"topic": "rare"}] * 2


def test_the_gate_guards_the_objective_and_every_floor_met_or_not(empty, api):
    floors = "floors = { rare = { precision = 0.95, recall = 0.5 } }"
    suite = RareLabel(
        empty, api, f'[objective]\nname = "f_beta"\nlabel = "rare"\nbeta = 2\n{floors}'
    )
    assert suite.first.metrics["f_beta_rare"] == pytest.approx(5 * 2 / (4 * 9 + 2))
    assert broken(loop.gate("first", policy="t")) == {"recall_rare"}
    assert {"f_beta_rare", "recall_rare"} <= broken(suite.gate(1))
    eager = suite.gate(10)
    assert (broken(eager), eager.failed_criteria) == ({"precision_rare"}, ["precision_rare"])
    assert [flip.case_id for flip in eager.regression.flips if flip.worse] == ["9"]
