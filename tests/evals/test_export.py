import shlex

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import loop
from loop.errors import LoopError
from loop.evals.builtin.plan import exported_item, exported_predictor
from loop.evals.builtin.prompts import language_request, read_sampling
from loop.evals.gate import load_run
from loop.evals.inputs.project import Project
from loop.evals.inputs.resolve import Overrides, resolve_suite
from loop.evals.inputs.specs import Case, Prompt
from loop.inference.sources import LogSource
from loop.inference.template import RequestTemplate
from loop.models.resolution import resolve_model
from loop.runlog.reader import RunLog, read_log
from loop.runlog.records import Item, Iteration, Row, RunMetadata, SplitScore
from loop.runlog.setup import AxisSettings
from loop.ship.eval_suite import export_promptops
from tests.tickets import PROMPT_WITH_EVERY_CUE, make_task

LABELS = {"topic": ["no", "中文"], "place": ["here", "there"]}


def made_up_log(path, prompt="best", text="row", **changes):
    axes = {
        "topic": AxisSettings(role="primary", labels=LABELS["topic"]),
        "place": AxisSettings(role="guardrail", labels=LABELS["place"]),
    }
    labels = {"topic": "no", "place": "here"}
    rows = {split: [Row(id=f"{split}1", text=f"{text} {split}", labels=labels)] for split in "ABC"}
    metadata = RunMetadata(model="anthropic", task="../t", start_prompt="", axes=axes, rows=rows)
    metadata = metadata.model_copy(update={"policy": "best"} | changes)
    steps = [
        Iteration(
            iteration=number,
            prompt=words,
            scores={"B": SplitScore(macro_f1=b, accuracy=b), "C": SplitScore(macro_f1=1 - b)},
        )
        for number, (words, b) in enumerate([("first", 0), (prompt, 1), ("last", 0.5)])
    ]
    return RunLog(
        metadata, dict(enumerate([metadata, *steps])), path=path, torn_line=None, whole_bytes=0
    )


@pytest.mark.usefixtures("in_process")
def test_optimize_export_evaluate_baseline_damage_and_the_gate_fails(empty, monkeypatch):
    task = make_task(empty.root / "task", prompt=PROMPT_WITH_EVERY_CUE)
    log = read_log(loop.run(task, model="local:words", max_iterations=0, out="log.jsonl"))
    exported = empty.loop("export", "log.jsonl", "--format", "promptops", "--out", "my app")
    lines = [shlex.split(line) for line in exported.out.split("Next\n")[1].splitlines()]
    enter, evaluate, baseline, _, evaluate_again, gate = (line[1:] for line in lines)
    empty.root /= enter[0]
    monkeypatch.chdir(empty.root)
    assert [empty.loop(*words).code for words in (["validate"], evaluate, baseline)] == [0, 0, 0]

    first = load_run(empty.root / evaluate[-1])
    best = log.iterations[log.summary.best_iteration]
    assert first.scorecard[0].mean == pytest.approx(best.scores["B"].accuracy)
    assert [case.case_id for case in first.cases] == [row.id for row in log.metadata.rows["B"]]
    assert empty.loop("gate", evaluate[-1], *gate[2:]).code == 0

    prompt = "promptops/prompts/tickets.yaml"
    system, user = empty.read(prompt)["template"]
    empty.edit(prompt, template=[system | {"content": "Classify the article."}, user])
    empty.loop(*evaluate_again)
    ended = empty.loop(*gate)
    assert ended.code == 2
    assert "Cases that got worse" in ended.out
    rules = load_run(empty.root / gate[1]).regression.rules
    assert {"accuracy", "macro_f1"} <= {rule.metric for rule in rules if not rule.passed}


@settings(max_examples=15)
@given(prompt=st.text(min_size=1), text=st.text())
@example(prompt='Use {{text}} and {{ text_2 }}: {"a": {"b": 1}} \r\n  \x85\n', text="{{text}} {{x}")
def test_the_best_prompt_on_b_is_sent_just_as_the_loop_sent_it(tmp_path_factory, prompt, text):
    out = tmp_path_factory.mktemp("out")
    log = made_up_log(out, prompt, text)
    export_promptops(LogSource.of(log), out)
    snapshot = resolve_suite(out / "promptops/suites/t.yaml", Project.find(out), Overrides())
    ((case,),) = snapshot.datasets
    sampling = read_sampling(snapshot.suite.get("sampling_config", {}))
    spec = Prompt(**snapshot.prompt)
    exported = exported_predictor(spec, sampling, resolve_model("anthropic"))
    sent = exported.request(exported_item(spec, exported, Case(**case)))
    assert sent == RequestTemplate(log.metadata).request(prompt, Item(f"{text} B"))
    # Any other adapter reads only the template.
    plain = language_request(spec, Case(**case), sampling, trial=1)
    assert (plain.system, plain.user) == (sent.system, sent.user)


def test_nothing_of_a_c_or_the_guardrail_is_a_case(empty):
    export_promptops(LogSource.of(made_up_log(empty.root)), empty.root / "promptops")
    assert empty.read("promptops/datasets/t.jsonl") == [
        {"case_id": "B1", "inputs": {"text": "row B"}, "expected_outputs": {"topic": "no"}}
    ]


def test_an_export_overwrites_nothing(empty):
    mine = empty.write("promptops/policies/t.yaml", "mine")
    with pytest.raises(LoopError, match="already exists"):
        export_promptops(LogSource.of(made_up_log(empty.root)), empty.root)
    assert [path for path in empty.root.rglob("*") if path.is_file()] == [mine]


def test_a_log_without_rows_is_refused_and_an_unknown_model_is_left_open(empty):
    with pytest.raises(LoopError, match="does not hold the rows of B"):
        export_promptops(LogSource.of(made_up_log(empty.root, rows=None)), empty.root)
    assert "--models" in export_promptops(
        LogSource.of(made_up_log(empty.root, model="mine")), empty.root
    )


def test_no_request_is_invented_for_another_programs_log(empty):
    with pytest.raises(LoopError, match="written by another program"):
        export_promptops(LogSource.of(made_up_log(empty.root, policy=None)), empty.root)


@pytest.mark.parametrize("public", [True, False])
@pytest.mark.usefixtures("in_process")
def test_an_eval_is_public_only_while_its_cases_are_a_public_tasks(empty, public):
    export_promptops(
        LogSource.of(made_up_log(empty.root, model="local:words", public=public)), empty.root
    )
    loop.evaluate("t", adapter="builtin", output_dir="same")
    (case,) = empty.read("promptops/datasets/t.jsonl")
    empty.write("promptops/datasets/t.jsonl", [case, case | {"case_id": "a customer's"}])
    loop.evaluate("t", adapter="builtin", output_dir="more")
    assert [load_run(empty.root / name).is_public for name in ("same", "more")] == [public, False]
