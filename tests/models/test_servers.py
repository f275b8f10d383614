"""Each way in which a server of the Chat Completions API differs from the others."""

import json
from dataclasses import replace

import pytest

import loop
from loop import LoopError
from loop.models.budget import Meter
from loop.models.failures import failure_of
from loop.models.messages import Request, Tool
from loop.runlog.reader import read_log
from tests.fake_api import Fails, Says
from tests.models.asking import (
    ANSWER,
    ask,
    body,
    completion,
    each_provider,
    noting,
    open_client,
    rows,
)

SAID = {"content": ANSWER.text}


def reply_to(api, sent, **options):
    api.script = lambda call: sent
    return ask("openai:toy", rows(1), **options)[0]


@each_provider
@pytest.mark.parametrize(
    "message",
    [
        "This response_format type is unavailable now",
        "Invalid schema: at most 1000 enum values, such as 'flagged' or 'credits'",
        "Request contains an invalid argument.",
    ],
)
def test_a_rejected_schema_is_asked_for_in_words(api, model, message):
    api.script = lambda call: Fails(400, message=message) if call.schema else ANSWER
    notices = []
    with open_client(model, callbacks=noting(notices)) as client:
        assert {reply.text for reply in client.complete(rows(5))} == {ANSWER.text}
        assert client.body(rows(5)[4]) in [call.body for call in api.calls]
        rejected = len(api.calls) - 5
        client.complete(rows(5, "Another prompt."))
    assert len(api.calls) - 10 == rejected <= 3
    assert "JSON" in api.calls[-1].system and '["a","b"]' in api.calls[-1].system
    (notice,) = notices
    assert message in notice and "in words" in notice


def test_a_schema_that_has_worked_is_never_given_up(api):
    with open_client("openai:toy") as client:
        client.complete(rows(2))
        api.script = lambda call: Fails(400, message="no schemas today") if call.schema else ANSWER
        with pytest.raises(LoopError, match="no schemas today"):
            client.complete(rows(2, "Another prompt."))


def test_a_server_that_may_hide_or_ignore_the_schema_is_also_told_in_words(api):
    ask("openai:toy", rows(1))
    assert api.calls[0].schema and api.calls[0].system.startswith("Sort it.\n\nReply with JSON")


def test_a_gateway_to_a_reasoning_model_gets_the_parameters_that_it_asks_for(api):
    unsupported = Fails(400, message="Unsupported parameter. Use 'max_completion_tokens' instead")
    api.script = lambda call: unsupported if "max_tokens" in call.body else None
    notices = []
    ask("openai:toy", rows(5), notices)
    assert {"max_completion_tokens", "response_format"} <= api.calls[-1].body.keys()
    assert "temperature" not in api.calls[-1].body
    assert len(notices) == 1


@pytest.mark.parametrize(
    ("name", "marked"),
    [
        ("gpt-5.6", True),
        ("openai/gpt-6-mini", True),
        ("gpt-5.5", False),
        ("gpt-35-turbo", False),
    ],
)
def test_newer_gpt_models_get_a_cache_breakpoint_after_the_prompt(api, name, marked):
    ask(f"openai:{name}", rows(1))
    assert ("prompt_cache_breakpoint" in json.dumps(api.calls[0].body["messages"][0])) == marked


def test_claude_on_openrouter_gets_its_own_cache_mark(api):
    ask("openai:anthropic/claude-sonnet-4.6", rows(1))
    assert api.calls[0].body["messages"][0]["content"][0]["cache_control"] == {"type": "ephemeral"}


@pytest.mark.parametrize("field", ["reasoning_content", "reasoning"])
def test_thinking_is_no_answer_unless_the_answer_was_left_in_it(api, field):
    other = '{"topic": "b"}'
    api.script = lambda call: {
        "row 0": completion(SAID | {field: other}),
        "row 1": completion({"content": "", field: other}),
        "row 2": completion({"content": "", field: other}, "length"),
    }[call.user]
    assert [reply.text for reply in ask("openai:toy", rows(3))] == [ANSWER.text, other, ""]


def test_content_in_parts_is_joined_without_its_thinking(api):
    parts = [{"type": "thinking", "thinking": []}, {"type": "text", "text": ANSWER.text}]
    assert reply_to(api, completion({"content": parts})).text == ANSWER.text


def test_thinking_that_only_the_total_shows_is_counted(api):
    assert reply_to(api, completion(SAID, total_tokens=400)).usage.output_tokens == 300


@pytest.mark.parametrize(
    ("reported", "split"),
    [
        ({"prompt_cache_hit_tokens": 64}, (36, 64, 0)),
        ({"prompt_tokens_details": {"cached_tokens": 50, "cache_write_tokens": 30}}, (20, 50, 30)),
        ({"prompt_tokens_details": {"cached_tokens": None}}, (100, 0, 0)),
    ],
)
def test_cached_tokens_are_counted_once_under_any_name(api, reported, split):
    usage = reply_to(api, completion(SAID, **reported)).usage
    assert (usage.input_tokens, usage.cache_read_tokens, usage.cache_write_tokens) == split


def test_a_servers_own_charge_is_the_cost(api):
    meter = Meter()
    assert reply_to(api, completion(SAID, cost=0.25), meter=meter).cost == meter.dollars == 0.25


def test_a_fee_on_top_of_the_users_own_key_is_not_the_cost(api):
    assert reply_to(api, completion(SAID, cost=0.01, is_byok=True)).cost is None


def test_a_filtered_reply_without_a_message_is_a_refusal(api):
    assert reply_to(api, completion(None, "content_filter: PROHIBITED_CONTENT")).finish == "refused"


def test_a_late_moderation_error_is_that_rows_reply(api):
    late = body({"error": {"code": 403, "message": "no", "metadata": {"raw": "input flagged"}}})
    assert reply_to(api, late).finish == "filtered"


@pytest.mark.parametrize(
    "error",
    [
        [{"error": {"message": "why"}}],
        {"error": "why"},
        {"detail": "why"},
        {"message": "why"},
        "why",
    ],
)
def test_an_errors_reason_is_found_in_each_shape(error):
    assert str(failure_of(500, error, {})) == "HTTP 500: why"


@pytest.mark.parametrize(
    ("counted", "warned"), [(lambda _: 2048, 1), (lambda _: 6000, 1), (lambda n: n // 5, 0)]
)
def test_a_server_that_cuts_the_prompt_gets_one_warning(api, counted, warned):
    api.script = lambda call: completion(SAID, prompt_tokens=counted(len(call.system + call.user)))
    long = Request("Take care. " * 2700, "", 10)
    notices = []
    ask("openai:toy", [replace(long, user="word " * 300 * n) for n in range(1, 7)], notices)
    assert sum("cutting the prompt" in notice for notice in notices) == warned


@pytest.mark.parametrize(
    ("model", "error", "current"),
    [
        ("anthropic:claude-2", Fails(404, "not_found_error"), "anthropic:claude-sonnet-5-6"),
        (
            "openai:gpt-3",
            Fails(400, message="The model gpt-3 has been deprecated"),
            "openai:gpt-5.6",
        ),
    ],
)
def test_a_retired_model_gets_an_error_that_names_a_current_one(api, model, error, current):
    api.script = lambda call: error
    with pytest.raises(LoopError, match=current):
        ask(model, rows(3))
    assert len(api.calls) == 1


def test_an_unknown_model_gets_the_names_that_the_server_has(api):
    api.script, api.models = lambda call: Fails(404), ["small", "large"]
    with pytest.raises(LoopError, match="has openai:small, openai:large"):
        ask("openai:toy", rows(1))


@pytest.mark.parametrize(
    ("model", "prefix"), [("anthropic", "ANTHROPIC"), ("openai:toy", "OPENAI")]
)
@pytest.mark.parametrize(
    ("name", "value", "cause"),
    [
        ("{}_BASE_URL", "http://127.0.0.1:80a0", "BASE_URL is not a valid URL.*80a0"),
        ("{}_BASE_URL", "http://127.0.0.1:99999", "no port 99999"),
        ("{}_BASE_URL", "127.0.0.1:9", "must start with http"),
        ("{}_API_KEY", "made-up-key”", r"API_KEY has the character '\\u201d' at position 12"),
        ("{}_CUSTOM_HEADERS", "X-Key: “made-up”", "CUSTOM_HEADERS has the character"),
        ("https_proxy", "http://127.0.0.1:80a0", "HTTPS_PROXY is not a valid URL"),
        ("https_proxy", "ftp://127.0.0.1:9", "HTTPS_PROXY cannot be used"),
    ],
)
def test_a_mistyped_setting_is_named(monkeypatch, model, prefix, name, value, cause):
    monkeypatch.setenv(name.format(prefix), value)
    with pytest.raises(LoopError, match=cause):
        open_client(model)


def test_our_temperature_is_dropped_on_any_error_that_names_it(api):
    deprecated = Fails(400, message="`temperature` is deprecated for this model.")
    api.script = lambda call: deprecated if "temperature" in call.body else None
    ask("openai:claude", rows(5))
    assert "temperature" not in api.calls[-1].body and "max_tokens" in api.calls[-1].body


def test_newer_gpt_models_write_no_row_to_the_prompt_cache(api):
    ask("openai:gpt-5.6", rows(1))
    assert api.calls[0].body["prompt_cache_options"] == {"mode": "explicit"}


def test_tools_that_need_no_effort_name_that_setting(api):
    message = "Function tools with reasoning_effort are not supported in /v1/chat/completions"
    api.script = lambda call: Fails(400, message=message)
    with pytest.raises(LoopError, match='effort = "none"'):
        ask("openai:gpt-5.6", rows(1, tools=(Tool("t", "", {}),)))


@pytest.mark.parametrize("batch", [False, True])
def test_a_row_that_cannot_be_held_to_the_schema_is_a_non_answer(api, tickets, tmp_path, batch):
    failed = Says("", "schema_enforcement_failed")
    api.script = lambda call: failed if call.user.endswith("taaaaaz") else None
    options = {"model": "anthropic", "max_iterations": 0, "batch": batch}
    (row,) = read_log(loop.run(tickets, out=tmp_path / "1", **options)).iterations[0].unanswered
    assert row.cause == "off_schema"
    assert sum(call.user.endswith("taaaaaz") for call in api.calls) == 3
    api.script = lambda call: failed
    with pytest.raises(LoopError, match="that is an outage"):
        loop.run(tickets, out=tmp_path / "2", **options | {"model": "anthropic:other"})
