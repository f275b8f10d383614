"""What a reply is: an answer, the model's own non-answer, or a failure of the service."""

import json
import sqlite3
from pathlib import Path

import pytest

from loop import LoopError
from loop.models.budget import BudgetReached, Meter
from loop.models.cache import ReplyCache, reply_key
from loop.models.live import Outage
from loop.models.messages import Request, Tool, ToolCall, Turn
from loop.runlog.setup import Usage
from tests.fake_api import Fails, Raw, Says
from tests.models.asking import (
    ANSWER,
    SCHEMA,
    ask,
    body,
    completion,
    each_provider,
    open_client,
    rows,
)


@each_provider
@pytest.mark.parametrize("reason", ["error", "abort", "schema_enforcement_failed", "novel", None])
def test_a_reply_that_ends_for_no_known_reason_is_charged_retried_and_not_kept(api, model, reason):
    api.script = lambda call: Says('{"topic": "b"}', reason) if len(api.calls) < 3 else ANSWER
    meter = Meter()
    (reply,) = ask(model, rows(1), meter=meter)
    assert (reply.text, len(api.calls)) == (ANSWER.text, 3)
    assert meter.usage.tokens == ReplyCache().paid_by("")[0].tokens == api.billed_tokens
    assert ask(model, rows(1)) == [reply]


def test_failures_that_are_charged_cannot_pass_the_cap(api):
    api.script = lambda call: Says("x" * 4000, "error")
    with pytest.raises(BudgetReached):
        ask("openai:toy", rows(1), meter=Meter(token_budget=4000))
    assert 2000 < api.billed_tokens <= 4000


@each_provider
@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("it melted", Outage),
        ({"message": "it melted"}, Outage),
        ({"code": 402, "message": "it melted"}, LoopError),
    ],
)
def test_an_error_sent_as_a_success_shows_its_reason(api, model, error, kind):
    api.script = lambda call: body({"error": error})
    with pytest.raises(LoopError, match="it melted") as raised:
        ask(model, rows(1), retries=1)
    assert type(raised.value) is kind


@each_provider
def test_a_deeply_nested_body_is_a_fault_of_the_service(api, model):
    api.script = lambda call: Raw(b"[" * 100_000, "application/json")
    with pytest.raises(Outage, match="not in the API's format"):
        ask(model, rows(1), retries=0)


def test_a_blank_reply_to_a_schema_is_asked_again_and_never_kept(api):
    api.script = lambda call: Says("") if len(api.calls) <= 4 else ANSWER
    assert ask("anthropic", rows(1))[0].text == ""
    assert len(api.calls) == 3
    assert ask("anthropic", rows(1))[0].text == ANSWER.text


@pytest.mark.parametrize("batched", [False, True])
def test_half_a_surrogate_pair_is_no_answer(api, batched):
    api.script = lambda call: Says(ANSWER.text + "\ud83d")
    for _ in range(2):
        (reply,) = ask("anthropic", rows(1), batched=batched)
        assert (reply.finish, reply.text[-1], len(api.calls)) == ("garbled", "\ufffd", 1)


REJECTIONS = [
    (Fails(400, code="content_filter", message="The response was filtered"), "filtered"),
    (Fails(403, message="this model requires moderation, and your input was flagged"), "filtered"),
    (Fails(400, message="Content Exists Risk"), "filtered"),
    (Fails(400, code="context_length_exceeded"), "too_long"),
    (Fails(400, message="prompt is too long: 210000 tokens > 200000 maximum"), "too_long"),
    (Fails(400, "exceed_context_size_error", "exceeds the available context size"), "too_long"),
    (Fails(413), "too_long"),
    (Fails(400, message="words that no server has used yet"), "rejected"),
    (Fails(403, message="a firewall's page"), "rejected"),
]


@pytest.mark.parametrize(("rejection", "cause"), REJECTIONS)
@pytest.mark.parametrize("row", [0, 5])
def test_a_rejection_of_one_row_is_that_rows_reply(api, rejection, cause, row):
    api.script = lambda call: rejection if call.user == f"row {row}" else ANSWER
    for _ in range(2):
        replies = ask("openai:toy", rows(6))
        assert [reply.finish for reply in replies] == [
            cause if n == row else "complete" for n in range(6)
        ]
    assert rejection.message in replies[row].detail


def test_a_rejection_of_one_row_in_a_batch_is_that_rows_reply(api):
    too_long = Fails(400, "invalid_request_error", "prompt is too long")
    api.script = lambda call: too_long if call.user == "row 1" else ANSWER
    replies = ask("anthropic", rows(3), batched=True)
    assert [reply.finish for reply in replies] == ["complete", "too_long", "complete"]


@pytest.mark.parametrize("rejection", [REJECTIONS[n][0] for n in (0, 3, -2, -1)])
def test_a_rejection_of_every_row_stops_early(api, rejection):
    api.script = lambda call: rejection
    with pytest.raises(LoopError, match=rejection.message):
        ask("openai:toy", rows(200))
    assert len(api.calls) <= 20


def test_a_server_that_turns_to_rejecting_everything_gives_no_row_an_answer(api):
    api.script = lambda call: Fails(400, message="unheard of") if len(api.calls) > 4 else ANSWER
    with pytest.raises(LoopError, match="unheard of"):
        ask("anthropic", rows(6))
    assert all(call.schema for call in api.calls)


def test_an_unexplained_rejection_is_tried_again(api):
    api.script = lambda call: Fails(400) if len(api.calls) == 3 else ANSWER
    assert {reply.finish for reply in ask("anthropic", rows(6))} == {"complete"}


def test_an_unusable_reply_is_charged_and_returned_but_not_reused(api):
    meter = Meter()
    with open_client("anthropic", meter=meter) as client:
        for _ in range(2):
            assert client.complete(rows(1), usable=lambda reply: False)[0].finish == "complete"
    assert (len(api.calls), meter.usage.tokens) == (2, api.billed_tokens)


@pytest.mark.parametrize(
    ("text", "finish", "output", "trusted"),
    [
        ('{"topic": "b"}', "complete", 5, True),
        ("", "refused", 0, True),
        ("a long reply that ran out of", "truncated", 80, True),
        ("", "complete", 0, False),
        ('{"topic": "', "complete", 3, False),
        ('{"topic": "weather"}', "truncated", 6, False),
    ],
)
def test_a_failure_that_the_first_release_cached_is_not_trusted(
    api, monkeypatch, tmp_path, text, finish, output, trusted
):
    with open_client("anthropic") as client:
        key = reply_key(client.provider.endpoint, client.body(*rows(1)), 0)
    usage = Usage(calls=1, output_tokens=output).model_dump_json()
    monkeypatch.setenv("LOOP_CACHE_DIR", str(tmp_path))
    with sqlite3.connect(tmp_path / "replies.sqlite3") as db:
        db.executescript((Path(__file__).parents[1] / "fixtures/reply-cache-1.sql").read_text())
        db.execute("INSERT INTO replies VALUES (?, '', ?, ?, ?, 1, 0)", (key, text, finish, usage))
    assert (ask("anthropic", rows(1))[0].text == text) == trusted


@each_provider
def test_the_users_own_settings_and_earlier_turns_are_sent_as_given(model):
    history = (Turn("user", "first"), Turn("assistant", "reply"))
    request = Request("", "last", 7, history=history, effort="low", exact_max_tokens=True)
    with open_client(model.replace("anthropic", "anthropic:claude-sonnet-5-6")) as client:
        sent = client.body(request)
    assert [turn["content"] for turn in sent["messages"]] == ["first", "reply", "last"]
    assert sent["max_tokens"] == 7
    assert sent.get("reasoning_effort", sent.get("output_config")) in ("low", {"effort": "low"})


def test_a_temperature_that_cannot_be_sent_is_an_error_before_any_call(api):
    with pytest.raises(LoopError, match="takes no temperature"):
        ask("anthropic", [Request("", "row", 9, temperature=0.5, exact_temperature=True)])
    assert api.calls == []


def test_tool_calls_come_back_and_are_cached(api):
    called = {"function": {"name": "find", "arguments": json.dumps({"what": "keys"})}}
    api.script = lambda call: completion({"content": None, "tool_calls": [called]}, "tool_calls")
    requests = [Request("", "row", 9, tools=(Tool("find", "Finds things", SCHEMA),))]
    for _ in range(2):
        assert ask("openai:toy", requests)[0].tool_calls == (ToolCall("find", {"what": "keys"}),)
    (call,) = api.calls
    assert call.body["tools"][0]["function"]["parameters"] == SCHEMA
