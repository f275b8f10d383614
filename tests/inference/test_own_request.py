"""The application's own request arrives unchanged, but for the instructions and the row."""

import copy
import json

import pytest

import loop
from loop.runlog.reader import read_log
from tests.fake_api import Says
from tests.tickets import CUES, PROMPT, ticket_rows, write_csv

TOPICS = {cue: topic for topic, cues in CUES.items() for cue in cues}
EDITED = f"{PROMPT}Know every cue."
FIELDS = {"why": {"type": "string"}, "queue": {"type": "string", "enum": [*CUES]}}
SCHEMA = {"type": "object", "properties": FIELDS}
TURNS = [
    {"role": "user", "content": "Ticket: I was charged twice"},
    {"role": "assistant", "content": "That is billing."},
    {"role": "user", "content": [{"type": "text", "text": "Ticket: {{text}}"}]},
]
UNKNOWN = {"metadata": {"team": "support"}, "x_new_field": [1, None]}
TOOL = {"name": "route", "description": "Routes it."}
REQUESTS = {
    "messages": {
        "model": "claude-haiku-5-5",
        "max_tokens": 300,
        "system": [{"type": "text", "text": "Be brief."}, {"type": "text", "text": PROMPT}],
        "messages": TURNS,
        "tools": [TOOL | {"input_schema": SCHEMA}],
        "tool_choice": {"type": "tool", "name": "route"},
    },
    "chat": {
        "model": "gpt-5.6",
        "temperature": 0.3,
        "messages": [{"role": "developer", "content": PROMPT}, *TURNS],
        "tools": [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}],
        "tool_choice": {"type": "function", "function": {"name": "route"}},
    },
    "responses": {
        "model": "gpt-5.6",
        "instructions": PROMPT,
        "input": "Ticket: {{text}}",
        "tools": [TOOL | {"type": "function", "parameters": SCHEMA}],
        "tool_choice": "required",
    },
}


@pytest.fixture
def bodies(api):
    """What the servers were sent. Their model calls the tool, and is right once it is helped."""
    sent = []

    def arguments(body):
        sent.append(body)
        text = json.dumps(body)
        is_helped = "Know every cue" in text or text.count("Ticket: ") > 2
        topic = TOPICS[text.rpartition("Ticket: ")[2].split()[0]] if is_helped else "billing"
        return {"why": "It says so.", "queue": topic}

    def message(body):
        call = {"type": "tool_use", "name": "route", "input": arguments(body)}
        usage = {"input_tokens": 9, "output_tokens": 9}
        return {"content": [call], "stop_reason": "tool_use", "usage": usage}

    def completion(body):
        call = {"function": {"name": "route", "arguments": json.dumps(arguments(body))}}
        choice = {"message": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
        return {"choices": [choice], "usage": {"prompt_tokens": 9}}

    def response(body):
        call = {"type": "function_call", "name": "route", "arguments": json.dumps(arguments(body))}
        return {"status": "completed", "output": [call], "usage": {"input_tokens": 9}}

    api.message = message
    api.routes |= {
        "/v1/messages": message,
        "/v1/chat/completions": completion,
        "/v1/responses": response,
    }
    return sent


@pytest.fixture
def init(tmp_path):
    def init(request, **options):
        text = request if isinstance(request, str) else json.dumps(request)
        (tmp_path / "app.json").write_text(text, encoding="utf-8")
        rows = ticket_rows(45)
        rows[0]["text"] += ' {{text}} "é"'
        data = write_csv(tmp_path / "rows.csv", rows)
        return loop.init(
            data, tmp_path / "task", label="topic", request=tmp_path / "app.json", **options
        )

    return init


def expected(form, prompt, text):
    written = json.dumps(REQUESTS[form] | UNKNOWN).replace(json.dumps(PROMPT), json.dumps(prompt))
    return written.replace("{{text}}", json.dumps(text)[1:-1])


@pytest.mark.parametrize(
    ("form", "batch"),
    [("messages", False), ("messages", True), ("chat", False), ("responses", False)],
)
def test_only_the_instructions_and_the_row_change(init, bodies, tmp_path, form, batch):
    task = init(REQUESTS[form] | UNKNOWN | {"stream": True})
    options = {"proposer": lambda _: (EDITED, "", ""), "max_iterations": 1, "batch": batch}
    model = "anthropic" if form == "messages" else "openai"
    log = read_log(loop.run(task, model=model, out=tmp_path / "run.jsonl", **options))
    texts = [row.text for rows in log.metadata.rows.values() for row in rows]
    wanted = {expected(form, prompt, text) for prompt in (PROMPT, EDITED) for text in texts}
    assert {json.dumps(body) for body in bodies} == wanted
    assert log.iterations[1].scores["C"].accuracy == 1 and loop.verify(log.path)
    assert "It says so." in log.iterations[1].proposer_request
    assert json.loads(loop.export(log.path, format="request")) == json.loads(
        expected(form, EDITED, "{{text}}")
    )
    exec(loop.export(log.path, format="python"), shipped := {})
    assert shipped["classify"]("parcel late") == {"topic": "shipping"}
    assert json.dumps(bodies[-1]) == expected(form, EDITED, "parcel late")


@pytest.mark.parametrize("form", REQUESTS)
def test_examples_are_turns_that_call_the_tool(init, bodies, tmp_path, form):
    model = "anthropic" if form == "messages" else "openai"
    path = loop.run(
        init(REQUESTS[form]), model=model, examples=3, max_iterations=1, out=tmp_path / "r"
    )
    sent = {json.dumps(body) for body in bodies}
    assert max(text.count("shot00003") for text in sent) == 2 and read_log(path).best == 1
    exec(loop.export(path, format="python"), shipped := {})
    shipped["classify"](read_log(path).metadata.rows["C"][0].text)
    assert json.dumps(bodies[-1]) in sent


def changed(**keys):
    return copy.deepcopy(REQUESTS["chat"]) | keys


def with_fields(**fields):
    return changed(tools=[{"function": TOOL | {"parameters": {"properties": fields}}}])


@pytest.mark.parametrize(
    ("request_", "message"),
    [
        ('{"messages": [', "is not JSON"),
        ([], "must be an object"),
        (changed(messages="hi"), "must be a list of turns"),
        (changed(messages=[{"content": "{{text}}"}]), "has no role"),
        (changed(messages=[{"role": "user", "content": 3}]), "must be a text or a list"),
        (changed(messages=[{"role": "User", "content": "{{text}}"}]), "role is 'User'"),
        (changed(max_tokens="300"), "not a whole number"),
        (changed(tools={}, tool_choice={"name": "other"}), "not among its tools"),
        (
            changed(messages=[{"role": "user", "content": "Sort {{text}} {{body}}"}]),
            "{{body}} in app.json",
        ),
        (changed(messages=[{"role": "user", "content": "Sort it"}]), "has no placeholder"),
        (changed(tool_choice="auto"), "--reply-format"),
        (with_fields(a={"$ref": "#/x"}, b={"enum": 1, "anyOf": 2}), "It has a, b"),
        (
            with_fields(a={"type": "string"}, b={"type": "string"}),
            "It has a, b. Give the path with --reply-field",
        ),
    ],
)
def test_a_bad_or_unclear_request_is_an_error_that_writes_nothing(
    init, tmp_path, request_, message
):
    with pytest.raises(loop.LoopError) as caught:
        init(request_)
    assert message in str(caught.value) and not (tmp_path / "task").exists()


def plain(system, **keys):
    turns = [{"role": "system", "content": system}, {"role": "user", "content": "{{text}}"}]
    return {"model": "m", "messages": turns} | keys


PYDANTIC = {
    "$defs": {"Queue": {"enum": [*CUES]}},
    "properties": {"out": {"properties": {"why": {}, "to": {"$ref": "#/$defs/Queue"}}}},
}


@pytest.mark.parametrize(
    ("request_", "options", "form", "field"),
    [
        (plain("Say the label."), {}, "text", None),
        (plain('Reply in JSON, as {"to": "login"}.'), {}, "json", "to"),
        (
            plain(
                "Sort.",
                response_format={"type": "json_schema", "json_schema": {"schema": PYDANTIC}},
            ),
            {},
            "schema",
            "out.to",
        ),
        (with_fields(a={}, b={}), {"reply_field": "b"}, "tool", "b"),
        (changed(tool_choice="auto"), {"reply_format": "tool"}, "tool", "queue"),
    ],
)
def test_the_label_is_found_where_that_is_plain(init, tmp_path, request_, options, form, field):
    path = loop.run(
        init(request_, **options), model="local:words", max_iterations=0, out=tmp_path / "r"
    )
    metadata = read_log(path).metadata
    assert (metadata.reply.format, metadata.axes["topic"].reply_field) == (form, field)


def test_another_providers_form_is_refused_before_any_call(init, bodies, tmp_path):
    with pytest.raises(loop.LoopError, match="use --model anthropic:ID"):
        loop.run(init(REQUESTS["messages"]), model="openai:toy", out=tmp_path / "r")
    assert bodies == [] and not (tmp_path / "r").exists()


def test_an_edit_keeps_the_word_that_a_request_for_json_needs(init, api, tmp_path):
    request = plain('Reply in JSON, as {"to": "login"}.', response_format={"type": "json_object"})
    api.script = lambda _: Says('{"to": "login"}')
    edits = iter(
        ['Reply with {"to": "login"} or the like.', 'Reply in json, as {"to": "billing"}.']
    )
    options = {"proposer": lambda _: (next(edits), "", ""), "max_iterations": 1}
    log = read_log(loop.run(init(request), model="openai", out=tmp_path / "run.jsonl", **options))
    (rejected,) = log.iterations[1].rejected_proposals
    assert 'drops the word "JSON"' in rejected.reason
