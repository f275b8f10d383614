"""Whole runs against a server that misbehaves."""

import itertools
import json
import random
import re
from dataclasses import replace

import pytest

import loop
from loop.runlog.reader import read_log
from tests.fake_api import Fails, Raw, Says, toy_model
from tests.models.asking import body, each_provider
from tests.tickets import PROMPT, TASK, decisions, make_task, ticket_rows


@pytest.fixture
def run(tickets, tmp_path):
    numbers = itertools.count()

    def run(model="anthropic", task=tickets, notices=None, **options):
        def note(event):
            if event.kind == "notice" and notices is not None:
                notices.append(event.message)

        out = tmp_path / f"run-{next(numbers)}.jsonl"
        options = {"max_iterations": 1} | options
        return read_log(loop.run(task, model=model, out=out, on_event=note, **options))

    return run


def scores(log):
    return [step.scores for step in log.iterations]


PASSING = [
    *(Fails(status) for status in (408, 429, 500, 529)),
    *(Says(text, stop) for text in ("", '{"topic": "login"}') for stop in ("error", "abort", None)),
    Says("", "schema_enforcement_failed"),
    Raw(b"<html>"),
    body({"error": {"message": "upstream died"}}),
]
LASTING = [
    Fails(401, "authentication_error"),
    Fails(400, "invalid_request_error", "credit balance"),
]


@pytest.mark.parametrize("seed", range(6))
def test_any_schedule_of_faults_ends_as_the_clean_run_does_and_is_paid_for(
    api, run, tickets, tmp_path, monkeypatch, seed
):
    monkeypatch.setattr("loop.models.batch.sleep", lambda seconds: None)
    chance = random.Random(seed)
    model, batch = [("anthropic", False), ("openai:toy", False), ("anthropic", True)][seed % 3]
    clean = run(model, batch=batch)
    monkeypatch.setenv("LOOP_CACHE_DIR", str(tmp_path / "second"))
    api.billed_tokens, rate = 0, chance.choice([0.05, 0.15, 0.3])
    faults = [fault for fault in PASSING if not (batch and isinstance(fault, Raw))]

    def misbehave(call):
        if chance.random() < rate:
            return chance.choice(LASTING if chance.random() < 0.05 else faults)
        return None

    api.script = misbehave
    api.on_poll = lambda: Fails(chance.choice([404, 500])) if chance.random() < rate else None
    out, retries = tmp_path / "faulty.jsonl", chance.choice([1, 3])
    options = {"model": model, "batch": batch, "max_iterations": 1, "out": out}
    for _ in range(50):
        try:
            if out.exists():
                loop.resume(out, retries=retries)
            else:
                loop.run(tickets, retries=retries, **options)
            break
        except loop.LoopError as stop:
            assert re.search("unavailable|key was rejected|credit balance|in a row", str(stop))
    log = read_log(out)
    assert (decisions(log), scores(log)) == (decisions(clean), scores(clean))
    assert log.summary.total_tokens_spent == api.billed_tokens
    assert loop.verify(out).mismatch is None


@pytest.mark.parametrize(
    ("reply", "said"),
    [
        (Says("Let me think about", "max_tokens"), "cut off.*Let me think about.*max_tokens"),
        (Says("I will not", "refusal"), "refusals.*I will not.*--model"),
        (Says('{"topic": "weather"}'), "none of the labels.*weather.*reply_field"),
        (Says(""), "were empty.*--model"),
    ],
)
def test_a_run_whose_first_replies_are_unusable_stops_early(api, run, tmp_path, reply, said):
    api.script = lambda call: reply
    with pytest.raises(loop.LoopError, match=said):
        run()
    assert len({call.user for call in api.calls}) == 17
    api.script = lambda call: None
    log = read_log(loop.resume(tmp_path / "run-0.jsonl", max_iterations=0))
    assert log.iterations[0].unanswered == []
    assert log.summary.total_tokens_spent == api.billed_tokens


def test_an_edit_that_the_model_answers_badly_is_scored(api, run):
    api.script = lambda call: Says("", "refusal") if call.system not in ("", PROMPT) else None
    assert run().iterations[1].scores["B"].macro_f1 == 0


def test_an_edit_that_outgrows_the_context_stops_the_run(api, run):
    too_long = Fails(400, message="prompt is too long")
    api.script = lambda call: too_long if call.system not in ("", PROMPT) else None
    with pytest.raises(loop.LoopError, match="longer context"):
        run()


def test_a_truncated_reply_is_asked_again_with_more_room(api, run, tmp_path, monkeypatch):
    clean, notices = run(max_iterations=0), []
    monkeypatch.setenv("LOOP_CACHE_DIR", str(tmp_path / "second"))
    api.script = lambda call: Says("Hm", "max_tokens") if call.body["max_tokens"] < 200 else None
    log = run(max_iterations=0, notices=notices)
    assert scores(log) == scores(clean)
    assert "max_tokens" in notices[0] and log.iterations[0].notices == notices


def test_the_users_own_max_tokens_is_never_raised(api, run, tmp_path):
    task = make_task(tmp_path / "own", task=TASK + "\n[reply]\nmax_tokens = 30\n")
    api.script = lambda call: Says("Hm", "max_tokens") if len(api.calls) == 3 else None
    (row,) = run(task=task, max_iterations=0).iterations[0].unanswered
    assert row.cause == "truncated"
    assert {call.body["max_tokens"] for call in api.calls} == {30}


@pytest.mark.parametrize(("model", "batch"), [("openai:toy", False), ("anthropic", True)])
def test_a_row_that_is_always_filtered_is_named_and_the_run_goes_on(api, run, model, batch):
    row = ticket_rows(8)[7]
    filtered = Fails(400, "invalid_request_error", "Output blocked by content filtering policy")
    api.script = lambda call: filtered if call.user == row["text"] else None
    log = run(model, batch=batch)
    named = [[(each.id, each.cause) for each in step.unanswered] for step in log.iterations]
    assert named == [[(row["id"], "filtered")]] * 2


@each_provider
@pytest.mark.parametrize("rejects", [True, False])
def test_a_server_without_schemas_gives_the_same_scores_and_says_so(
    api, run, tmp_path, monkeypatch, model, rejects
):
    def without_schemas(call):
        if call.schema and rejects:
            return Fails(400, message="json_schema is unavailable")
        _, asked, schema = call.system.rpartition("JSON Schema:\n")
        if not asked:
            return Says("What a nice ticket!")
        answer = toy_model(replace(call, schema=json.loads(schema))).text
        return Says(f"Here it is:\n```json\n{answer}\n```")

    clean, notices = run(model, max_iterations=0), []
    monkeypatch.setenv("LOOP_CACHE_DIR", str(tmp_path / "second"))
    api.script = without_schemas
    log = run(model, max_iterations=0, notices=notices)
    assert scores(log) == scores(clean)
    assert "in words" in notices[0] and log.iterations[0].notices == notices
