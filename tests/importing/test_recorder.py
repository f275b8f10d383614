"""The recorder, as a callback of the real `gepa` and `dspy`."""

import json
import subprocess
import sys

import pytest

import loop
import site_builder
from loop.runlog.reader import read_log
from tests.fake_api import Says

pytest.importorskip("gepa")


def recorder_for(task, model, **more):
    seen = model.examples(model.validation)
    return loop.GepaRecorder(task, **{"model": model, "seen": seen, "out": task / "g.jsonl"} | more)


def test_a_gepa_run_reaches_a_verified_page_for_two_passes_over_c(task, model, tmp_path):
    recorder, live = recorder_for(task, model), []

    class Watcher:
        def on_iteration_end(self, event):
            live.append((len(read_log(recorder.log).iterations), len(model.calls)))

    result = model.optimize(model.train + model.held_out[:6], callbacks=[recorder, Watcher()])
    log, report = read_log(recorder.finish()), loop.report(recorder.log)
    assert [step.prompt for step in log.iterations] == [x["system"] for x in result.candidates]
    assert [step.optimizer_score for step in log.iterations] == result.val_aggregate_scores
    assert (log.best, report.verdict, report.splits["C"].n) == (result.best_idx, "improved", 42)
    assert live[0][0] < live[-1][0] and live[-1][1] == result.total_metric_calls
    assert 2 * 42 <= len(model.calls) - result.total_metric_calls <= 2 * 42 + 20
    edit = log.iterations[1]
    assert edit.agent_rationale == "It lacks cues." and "reference" in edit.proposer_request
    assert report.verification and report.held_out_is_unseen and not report.audit.leaks
    assert site_builder.build([recorder.log], out=tmp_path / "public").errors == []
    assert loop.recheck(recorder.log, model=model).held


def test_without_the_validation_rows_the_verdict_says_so(task, model):
    recorder = recorder_for(task, model, seen=None)
    model.optimize(callbacks=[recorder], max_metric_calls=40)
    assert loop.report(recorder.log).headline.startswith("Unconfirmed")


def test_parts_merges_and_rejections(task, model):
    from gepa.core.adapter import EvaluationBatch

    class TwoParts:
        def evaluate(self, batch, candidate, capture_traces=False):
            given = [model(" ".join(candidate.values()), each["input"]) for each in batch]
            scores = [float(x == each["answer"]) for x, each in zip(given, batch, strict=True)]
            return EvaluationBatch(given, scores, batch)

        def make_reflective_dataset(self, candidate, evaluated, names):
            return dict.fromkeys(names, evaluated.trajectories)

        def propose_new_texts(self, candidate, dataset, names):
            new = {name: [x["input"].split()[0] for x in dataset[name][:1]] for name in names}
            return {name: " ".join([candidate[name], *new[name]]) for name in names}

    class FromTheSeed:
        def select_candidate_idx(self, state):
            return 0

    recorder = recorder_for(task, model)
    given = {"seed_candidate": {"one": "Cues:", "two": "More:"}, "task_lm": None, "use_merge": True}
    result = model.optimize(
        adapter=TwoParts(),
        callbacks=[recorder],
        candidate_selection_strategy=FromTheSeed(),
        **given,
    )
    log = read_log(recorder.finish())
    assert [step.parts for step in log.iterations] == result.candidates
    parents = [[step.parent, *step.other_parents] for step in log.iterations]
    assert parents == result.parents and max(map(len, parents)) == 2
    lost = [each for step in log.iterations for each in step.rejected_proposals]
    assert lost and all("score" in each.reason and "## one" in each.prompt for each in lost)
    assert recorder.parts(loop.export(log.path)) == result.best_candidate
    assert loop.verify(log.path)


def test_a_failure_is_reported_and_the_search_is_not_lost(task, model, tmp_path):
    def down(prompt, text):
        raise ConnectionError("the model is down")

    recorder = loop.GepaRecorder(task, model=down, seen=model.validation, out=tmp_path / "1.jsonl")
    with pytest.warns(UserWarning, match="has no verdict yet.*the model is down"):
        model.optimize(callbacks=[recorder])
    with pytest.raises(loop.LoopError, match="the model is down"):
        recorder.finish()
    later = loop.import_run(recorder.log, task, model=model, out=tmp_path / "2.jsonl")
    assert loop.report(later).headline.startswith("On python:StandIn, the prompt got better")


def test_training_on_every_row_is_reported_at_once(task, model):
    recorder = recorder_for(task, model)
    with pytest.warns(UserWarning, match="tuned on every one of the rows") as caught:
        model.optimize(model.held_out, callbacks=[recorder], max_metric_calls=30)
    assert "will have no verdict" in str(caught[0].message)


def test_dspy_is_recorded_and_its_saved_program_is_imported(
    task, model, api, tmp_path, monkeypatch
):
    monkeypatch.setenv("DSPY_CACHEDIR", str(tmp_path / "dspy"))
    # Or else DSPy would fetch a table of models from the internet.
    monkeypatch.setenv("LITELLM_LOCAL_MODEL_COST_MAP", "true")
    monkeypatch.setenv("LITELLM_MODEL_COST_MAP_URL", api.url)
    dspy = pytest.importorskip("dspy")

    def reply(call):
        if "new_instruction" in call.system:
            return Says(json.dumps({"new_instruction": model.rewrite(call.user)}))
        return Says(json.dumps({"topic": model(call.system, call.user)}))

    def metric(gold, given, *_):
        return dspy.Prediction(
            score=float(gold.topic == given.topic), feedback=f"It is {gold.topic}."
        )

    api.script = reply
    lm = dspy.LM(
        "openai/stand-in", "chat", api_base=f"{api.url}/v1", api_key="made-up", cache=False
    )
    train, validation = (
        [dspy.Example(text=row["text"], topic=row["topic"]).with_inputs("text") for row in rows]
        for rows in (model.train, model.validation)
    )
    recorder = loop.GepaRecorder(task, model="openai:stand-in", seen=validation, out=tmp_path / "1")
    optimizer = dspy.GEPA(
        metric, max_metric_calls=45, reflection_lm=lm, gepa_kwargs={"callbacks": [recorder]}
    )
    with dspy.context(lm=lm, adapter=dspy.JSONAdapter()):
        tuned = optimizer.compile(dspy.Predict("text -> topic"), trainset=train, valset=validation)
    assert loop.export(recorder.finish()) == tuned.signature.instructions
    report = loop.report(recorder.log)
    assert report.verdict == "improved" and report.verification and report.held_out_is_unseen
    assert "It is " in read_log(recorder.log).iterations[1].agent_rationale
    tuned.demos = [dspy.Example(**model.held_out[0])]
    tuned.save(tmp_path / "program.json")
    saved = loop.import_run(tmp_path / "program.json", task, model=model, out=tmp_path / "2")
    assert loop.export(saved).startswith(tuned.signature.instructions)
    assert loop.report(saved).splits["C"].n == 47


def test_the_library_imports_neither_package():
    code = (
        "import sys, loop; loop.GepaRecorder; sys.exit(bool({'gepa', 'dspy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_a_search_that_starts_no_round_is_unconfirmed_everywhere(task, model, tmp_path):
    given = {"run_dir": str(tmp_path / "gepa"), "max_metric_calls": 60}
    model.optimize(model.train + model.held_out[:12], **given)
    recorder = recorder_for(task, model)
    model.optimize(model.train + model.held_out[:12], callbacks=[recorder], **given)
    report = loop.report(recorder.finish())
    assert report.interval["C"][0] > 0 and report.to_dict()["verdict"] == "unconfirmed"
    versus = loop.versus(task, b=recorder.log, model=model, out=tmp_path / "versus.jsonl")
    assert versus.verdict == "unconfirmed" and '"improved"' not in versus.log.read_text()
    assert site_builder.build([recorder.log, versus.log], out=tmp_path / "public").errors == []
    pages = [page.read_text() for page in (tmp_path / "public").rglob("*.html")]
    assert not any("status improved" in page for page in pages)
