import json

import pytest

import loop
from loop.runlog.reader import read_log
from tests.fake_api import Fails, Says
from tests.tickets import TASK, make_task, ticket_rows

SEVERAL_COLUMNS = TASK.replace("[data]", 'text_columns = ["text", "id"]\n[data]')
FREE_TEXT = TASK.replace('role = "primary"', "role = \"primary\"\nreply_pattern = 'It is (\\w+)'")


def no_schemas(call):
    return Fails(400, "invalid_request_error", "no response_format") if call.schema else None


@pytest.mark.parametrize(
    ("model", "spec", "script"),
    [
        ("anthropic", TASK, lambda call: None),
        ("openai:toy", SEVERAL_COLUMNS, lambda call: None),
        ("openai:toy", TASK, lambda call: no_schemas(call) or Says('So: {"topic": "Login"}')),
        ("anthropic", f'{FREE_TEXT}[reply]\nformat = "text"', lambda _: Says("It is login.")),
        ("anthropic", TASK, lambda _: Says("Answer: shipping\nIt is about a parcel.")),
    ],
    ids=["schema", "several columns", "after a fallback", "free text", "a label in prose"],
)
def test_the_export_sends_what_the_run_sent(model, spec, script, api, tmp_path):
    rows = ticket_rows(6, "h")
    rows[0]["text"] += ' {{text}} {{id}} "é" \\1 $sdk'
    task, api.script = make_task(tmp_path / "task", ticket_rows(12), rows, task=spec), script
    path = loop.run(task, model=model, max_iterations=0, out=tmp_path / "run.jsonl")
    sent, log, shipped = {json.dumps(call.body) for call in api.calls}, read_log(path), {}
    exec(loop.export(path, format="python"), shipped)
    assert json.loads(loop.export(path, format="request")) == shipped["REQUEST"]
    answers = log.iterations[0].predictions["C"]["topic"]
    for row, answer in zip(log.metadata.rows["C"], answers, strict=True):
        assert shipped["classify"](row.fields or row.text)["topic"] == answer
        assert json.dumps(api.calls[-1].body) in sent


def test_any_other_model_is_exported_through_the_package(run_log):
    log, shipped = read_log(run_log), {}
    exec(loop.export(run_log, format="python"), shipped)
    answers = [shipped["classify"](row.text)["topic"] for row in log.metadata.rows["C"]]
    assert answers == log.iterations[log.best].predictions["C"]["topic"]


def test_no_request_is_invented_for_another_programs_log(api, tmp_path):
    rows = {s: [{"text": f"{s} {x}", "label": x} for x in "xy"] for s in "ABC"}
    with loop.LogWriter(tmp_path / "l", model="openai:prod", start_prompt="Hi", rows=rows) as log:
        log.add_iteration("Hi", dict.fromkeys("ABC", ("x", "y")))
        log.finish("done")
    for step in (lambda log: loop.export(log, format="request"), loop.rerun):
        with pytest.raises(loop.LoopError, match="written by another program"):
            step(tmp_path / "l")
    assert api.calls == []


def test_a_local_run_has_no_request(run_log):
    with pytest.raises(loop.LoopError, match="sent no request"):
        loop.export(run_log, format="request")


def test_rerun_goes_past_the_cache_each_time_but_not_after_a_cut(paid_log, api):
    api.script = lambda call: Fails(500) if len(api.calls) > 12 else None
    with pytest.raises(loop.LoopError):
        loop.rerun(paid_log, rows=10, retries=0)
    for calls in (8, 20):
        api.script, api.calls = lambda call: None, []
        result = loop.rerun(paid_log, rows=10)
        assert (result.rows, result.agreed, len(api.calls)) == (10, 10, calls)


def test_rerun_catches_a_forgery_that_verifies(run_log, tmp_path):
    true = read_log(run_log)
    rows = {
        split: [{"text": row.text, "label": row.labels["topic"]} for row in part]
        for split, part in true.metadata.rows.items()
    }
    prompt, forged = true.metadata.start_prompt, tmp_path / "forged.jsonl"
    with loop.LogWriter(forged, model="local:words", start_prompt=prompt, rows=rows) as log:
        log.add_iteration(
            prompt, {s: p["topic"] for s, p in true.iterations[0].predictions.items()}
        )
        log.add_iteration(f"{prompt}\n", {s: [row["label"] for row in rows[s]] for s in rows})
        log.finish("threshold")
    assert loop.verify(forged)
    result = loop.rerun(forged, rows=10)
    assert result.agreed <= 5
    assert {row.source for row in result.disagreements} == {"forged.jsonl:1 on local:words"}
    honest = loop.rerun(run_log, rows=1000)
    assert honest.rows == honest.agreed == 84
