import json
import os
import sqlite3
from pathlib import Path

import pytest

import loop
from loop.models.cache import ReplyCache, reply_key
from loop.models.live import Outage, Retrier
from loop.models.messages import Request
from loop.runlog.reader import read_log
from tests.fake_api import Fails, Raw, Says
from tests.models.asking import open_client
from tests.tickets import PROMPT, make_task

MODELS = ["anthropic", "openai:toy"]
each_provider = pytest.mark.parametrize("model", MODELS)


def complete(model, count=1, **options):
    with open_client(model, **options) as client:
        return client.complete([Request("system", f"row {n}", 10) for n in range(count)])


@each_provider
def test_a_run_improves_and_counts_every_billed_token(api, tmp_path, model):
    task = make_task(tmp_path / "long", prompt=PROMPT + "\n" + "Take care. " * 400)
    log = read_log(loop.run(task, model=model, out=tmp_path / "run.jsonl"))
    assert log.summary.delta_macro_f1["B"] > 0
    assert log.summary.total_tokens_spent == api.billed_tokens
    assert log.iterations[0].usage.cache_read_tokens > 0
    assert (log.summary.total_cost is None) == (model != "anthropic")


def test_classifier_and_proposer_can_differ(api, tickets, tmp_path):
    loop.run(tickets, model="openai:toy", proposer="anthropic", out=tmp_path / "run.jsonl")
    used = {(call.is_proposal, call.body["model"]) for call in api.calls}
    assert used == {(False, "toy"), (True, "claude-sonnet-4-6")}


def test_the_first_call_goes_alone_and_marks_the_prompt_for_caching(api):
    api.latency = 0.1
    complete("anthropic", 17, concurrency=8)
    assert api.at_once[:2] == [1, 1]
    assert 1 < max(api.at_once) <= 8
    assert api.calls[0].body["system"][0]["cache_control"] == {"type": "ephemeral"}


@each_provider
@pytest.mark.parametrize(("words", "alone"), [(10, False), (1000, True)])
def test_a_later_prompt_goes_alone_only_if_it_can_be_cached(api, model, words, alone):
    with open_client(model) as client:
        client.complete([Request("first", "row", 10)])
        api.latency = 0.2
        client.complete([Request("word " * words, f"row {n}", 10) for n in range(2)])
    assert (max(api.at_once) == 1) == alone


@each_provider
@pytest.mark.parametrize(
    "fault",
    [
        Fails(429),
        Fails(500),
        Fails(529),
        Raw(b"<html>"),
        Raw(b"{", "application/json"),
        Raw(b"{}", "application/json"),
    ],
)
def test_a_passing_fault_is_retried(api, model, fault):
    api.script = lambda call: fault if len(api.calls) <= 2 else None
    assert [reply.text for reply in complete(model)] == ["row 0"]
    assert len(api.calls) == 3


def test_retry_after_is_obeyed_up_to_a_bound(api, monkeypatch):
    waits = []
    monkeypatch.setattr(Retrier, "_sleep", lambda self, seconds: waits.append(seconds))
    api.script = lambda call: (
        Fails(429, headers={"retry-after": 30}) if len(api.calls) == 1 else None
    )
    complete("anthropic")
    assert 20 < max(waits) <= 30
    api.script = lambda call: Fails(429, headers={"retry-after": 86_400})
    with pytest.raises(Outage):
        complete("openai:toy")
    assert len(api.calls) == 3


def test_concurrency_falls_under_rate_limits_and_recovers(api):
    api.latency = 0.03
    api.script = lambda call: Fails(429) if 10 < len(api.calls) <= 24 else None
    complete("openai:toy", 120, concurrency=8, retries=20)
    assert max(api.at_once[24:27]) <= 4 < max(api.at_once[-40:])


@each_provider
@pytest.mark.parametrize("retries", [0, 2])
def test_a_lasting_outage_ends_after_its_retries(api, model, retries):
    api.script = lambda call: Fails(429)
    with pytest.raises(Outage):
        complete(model, 20, retries=retries)
    assert len(api.calls) == retries + 1


@each_provider
def test_no_server_is_an_outage(model):
    with pytest.raises(Outage, match="no answer from the server"):
        complete(model, retries=0)


@pytest.mark.parametrize(
    ("model", "fault", "cause"),
    [
        *((model, Fails(401, "authentication_error"), "key was rejected") for model in MODELS),
        *((model, Fails(404, "not_found_error"), "model or the base URL") for model in MODELS),
        ("anthropic", Fails(402, "billing_error"), "no credit"),
        ("anthropic", Fails(400, "invalid_request_error", "credit balance is too low"), "credit"),
        ("anthropic", Fails(429, "rate_limit_error", code="enforced_spend_limit_reached"), "spend"),
        ("anthropic", Fails(429, "rate_limit_error", code="contract_spend_limit_reached"), "spend"),
        ("openai:toy", Fails(429, code="insufficient_quota"), "spend limit"),
    ],
)
def test_a_lasting_refusal_stops_at_once_and_scores_nothing(
    api, tickets, tmp_path, model, fault, cause
):
    api.script = lambda call: fault
    with pytest.raises(loop.LoopError, match=cause):
        loop.run(tickets, model=model, out=tmp_path / "run.jsonl")
    assert len(api.calls) == 1
    assert read_log(tmp_path / "run.jsonl").iterations == []


def test_a_refusal_or_an_invalid_label_is_null_on_its_axis_alone(api, tickets, tmp_path):
    odd = [Says("", "refusal"), Says('{"topic": "weather", "tone": "CALM"}')]
    api.script = lambda call: odd.pop() if odd else None
    out = loop.run(tickets, model="anthropic", max_iterations=0, out=tmp_path / "run.jsonl")
    (step,) = read_log(out).iterations
    assert step.scores["A"].unanswered == 2
    assert step.predictions["A"]["tone"].count(None) == 1
    assert list(step.scores["A"].per_class_f1) == ["billing", "login", "shipping"]


def test_no_secret_reaches_the_log_the_cache_or_the_console(api, tickets, tmp_path, cli):
    key = os.environ["ANTHROPIC_API_KEY"]
    echoes = {2: Says(json.dumps({"topic": key})), 60: Fails(401, message=f"bad key {key}")}
    api.script = lambda call: echoes.get(len(api.calls))
    url = api.url.replace("//", "//user:made-up-password@")
    result = cli(
        "run", tickets, "--model", "anthropic", "--out", "run.jsonl", ANTHROPIC_BASE_URL=url
    )
    assert result.returncode == 1
    assert "key was rejected" in result.stderr and "loop resume run.jsonl" in result.stderr
    files = [tmp_path / "run.jsonl", *Path(os.environ["LOOP_CACHE_DIR"]).iterdir()]
    stored = (
        b"".join(path.read_bytes() for path in files) + (result.stdout + result.stderr).encode()
    )
    assert key.encode() not in stored and b"made-up-password" not in stored


def test_a_key_in_the_environment_spends_nothing_unasked(api, tickets, tmp_path):
    out = loop.run(tickets, max_iterations=1, out=tmp_path / "run.jsonl")
    assert (read_log(out).metadata.model, api.calls) == ("local", [])


def test_a_missing_key_is_named_before_a_log_is_made(tickets, tmp_path, monkeypatch):
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    with pytest.raises(loop.LoopError, match="ANTHROPIC_API_KEY is not set"):
        loop.run(tickets, model="anthropic", out=tmp_path / "run.jsonl")
    assert not (tmp_path / "run.jsonl").exists()


def test_a_second_run_pays_only_to_check_the_model(api, tickets, tmp_path):
    first = read_log(loop.run(tickets, model="anthropic", out=tmp_path / "first.jsonl"))
    calls = len(api.calls)
    second = read_log(loop.run(tickets, model="anthropic", out=tmp_path / "second.jsonl"))
    assert sum(step.usage.calls for step in second.iterations) == 12
    assert len(api.calls) - calls == 12 + second.summary.unfinished_usage.calls <= 20
    assert [s.scores for s in second.iterations] == [s.scores for s in first.iterations]


def test_samples_are_cached_apart_with_their_latency(api):
    api.script = lambda call: Says(str(len(api.calls)))
    requests = [Request("", "again", 10, sample=trial) for trial in range(3)]
    with open_client("anthropic") as client:
        first, second = client.complete(requests), client.complete(requests)
    assert sorted(reply.text for reply in first) == ["1", "2", "3"]
    assert first == second and all(reply.seconds > 0 for reply in second)
    assert len(api.calls) == 3


@pytest.mark.parametrize("version", [1, 2])
def test_a_frozen_cache_still_answers(version):
    dump = Path(__file__).parent.parent / "fixtures" / f"reply-cache-{version}.sql"
    with sqlite3.connect(Path(os.environ["LOOP_CACHE_DIR"], "replies.sqlite3")) as db:
        db.executescript(dump.read_text())
    for model in MODELS:
        # No server listens, so only the cache can answer.
        assert [reply.text for reply in complete(model, retries=0)] == [f"stored for {model}"]


def test_the_key_covers_the_server_the_body_and_the_sample():
    variants = [("a", {"m": 1}, 0), ("b", {"m": 1}, 0), ("a", {"m": 2}, 0), ("a", {"m": 1}, 1)]
    assert len({reply_key(*variant) for variant in variants}) == 4


def test_a_newer_cache_is_refused_by_name():
    with sqlite3.connect(Path(os.environ["LOOP_CACHE_DIR"], "replies.sqlite3")) as db:
        db.execute("PRAGMA user_version = 3")
    with pytest.raises(loop.LoopError, match="newer format 3"):
        ReplyCache()
