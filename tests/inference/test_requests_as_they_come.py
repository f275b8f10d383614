"""A request that works in its application works in a run, and in the exported module."""

import json
import re

import jsonschema
import pytest

import loop
from loop.errors import Paused
from loop.runlog.reader import read_log
from tests.fake_api import Fails
from tests.tickets import CUES, ticket_rows, write_csv

TOPICS = {cue: topic for topic, cues in CUES.items() for cue in cues}
SYSTEM = "Route it to billing, login or shipping."
ROW = {"role": "user", "content": "Ticket: {{text}}"}


def chat(*more, system=SYSTEM, **keys):
    turns = [{"role": "system", "content": system}, ROW, *more]
    return {"model": "m", "messages": turns} | keys


def claude(*more, **keys):
    body = {"model": "claude-haiku-4-5", "max_tokens": 50, "system": SYSTEM}
    return body | {"messages": [ROW, *more]} | keys


def prefill(text):
    return {"role": "assistant", "content": text}


def forced(schema):
    tool = {"type": "function", "function": {"name": "route", "parameters": schema}}
    return {"tools": [tool], "tool_choice": "required"}


class Application:
    """A server for one request. `reply` writes the right label as that request's model would."""

    def __init__(self, api, folder):
        self.api, self.folder, self.bodies, self.events = api, folder, [], []
        self.reply, self.finish, self.usage = str, "stop", {}
        self.check = lambda body: None
        api.message = self.serve
        api.routes |= dict.fromkeys(("/v1/messages", "/v1/chat/completions"), self.serve)
        api.routes["/v1/responses"] = self.serve

    def serve(self, body):
        if complaint := self.check(body):
            return Fails(400, "invalid_request_error", complaint)
        self.bodies.append(body)
        said = self.reply(TOPICS[json.dumps(body).rpartition("Ticket: ")[2].split()[0]])
        message = said if isinstance(said, dict) else {"content": said}
        return {
            "content": [{"type": "text", "text": said}],
            "stop_reason": self.finish,
            "choices": [{"message": message, "finish_reason": self.finish}],
            "status": "completed",
            "output": message.get("output", []),
            "usage": {"input_tokens": 9, "output_tokens": 1, "prompt_tokens": 9} | self.usage,
        }

    def init(self, request, names=None, **options):
        (self.folder / "app.json").write_text(json.dumps(request))
        rows = [
            {"text": row["text"], "topic": (names or {}).get(row["topic"], row["topic"])}
            for row in ticket_rows(30)
        ]
        data = write_csv(self.folder / "rows.csv", rows)
        return loop.init(data, self.folder / "task", request=self.folder / "app.json", **options)

    def run(self, request, names=None, **options):
        model = "anthropic" if request["model"].startswith("claude") else "openai"
        options = {"max_iterations": 0, "on_event": self.events.append} | options
        out = self.folder / "run.jsonl"
        return read_log(loop.run(self.init(request, names), model=model, out=out, **options))

    def works(self, request, names=None, **options):
        """Checks that every row is right, and that the module sends and answers the same."""
        log = self.run(request, names, **options)
        assert log.iterations[0].scores["B"].accuracy == 1 and not loop.verify(log.path).mismatch
        sent, row = [*self.bodies], log.metadata.rows["C"][0]
        exec(loop.export(log.path, format="python"), module := {})
        assert module["classify"](row.text) == row.labels and self.bodies[-1] in sent
        return log


@pytest.fixture
def app(api, tmp_path):
    return Application(api, tmp_path)


SHOWS_JSON = f'{SYSTEM} Reply as {{"queue": "login"}}.'


@pytest.mark.parametrize(
    ("request_", "reply", "finish"),
    [
        (chat(max_tokens=1), "%s", "length"),
        (chat(prefill("{"), system=SHOWS_JSON), '"queue": "%s"}', "stop"),
        (chat(prefill("{"), system=SHOWS_JSON), '{"queue": "%s"}', "stop"),
        (claude(prefill('{"queue": "'), max_tokens=1), "%s", "max_tokens"),
        (claude(prefill("{"), system=SHOWS_JSON, stop_sequences=["}"]), '"queue": "%s"', "stop"),
        (claude(prefill("<queue>"), stop_sequences=["</queue>"]), "%s", "stop_sequence"),
        (claude(prefill("The best queue would be")), " %s.", "end_turn"),
        (claude({"role": "system", "content": "Be brief."}), "%s", "end_turn"),
    ],
)
def test_a_reply_is_read_with_what_the_request_leaves_out_of_it(app, request_, reply, finish):
    app.reply, app.finish = (lambda label: reply % label), finish
    app.works(request_)


@pytest.mark.parametrize(("keys", "batch"), [({}, 0), ({"temperature": 0}, 0), ({"top_k": 1}, 1)])
def test_claude_gets_the_version_of_the_api_that_takes_the_request(app, keys, batch):
    app.works(claude(**keys), batch=bool(batch))
    assert (set(app.api.versions) == {"2023-06-01"}) == bool(keys)


def test_the_older_function_call_is_read(app):
    schema = {"properties": {"to": {"oneOf": [{"const": x} for x in CUES]}, "why": {}}}
    request = chat(functions=[{"name": "f", "parameters": schema}], function_call={"name": "f"})
    app.reply = lambda x: {"function_call": {"name": "f", "arguments": json.dumps({"to": x})}}
    app.works(request)


def test_responses_is_read_without_its_commentary_and_writes_to_no_conversation(app):
    def item(text, phase):
        parts = [{"type": "output_text", "text": text}]
        return {"type": "message", "phase": phase, "content": parts}

    app.reply = lambda x: {"output": [item("Let me see.", "commentary"), item(x, "final_answer")]}
    request = {"model": "m", "instructions": SYSTEM, "input": ROW["content"]}
    log = app.works(request | {"conversation": "conv_1", "background": True})
    assert all(body.keys() == request.keys() for body in app.bodies)
    assert any("without conversation and background" in x for x in log.metadata.notices)


def object_of(required=(), **fields):
    return {"type": "object", "properties": fields, "required": [*fields, *required]}


NUMBERS, FLAGS = {"billing": 1, "login": 2, "shipping": 3}, {"billing": "yes"}
FLAGS |= {"login": "no", "shipping": "no"}
QUEUE = {"enum": [*CUES]}


def tool_call(arguments):
    return {"tool_calls": [{"function": {"name": "route", "arguments": json.dumps(arguments)}}]}


def mistrals_complaint(body):
    turns = body["messages"]
    ids = [call["id"] for turn in turns for call in turn.get("tool_calls", ())]
    roles = " ".join(turn["role"] for turn in turns)
    is_valid = all(re.fullmatch("[a-zA-Z0-9]{9}", x) for x in ids) and "tool user" not in roles
    return None if is_valid else "the turns are not valid"


def examples_in(bodies):
    """Returns the example turns' arguments, and whether any instructions hold examples."""
    calls = [x for body in bodies for turn in body["messages"] for x in turn.get("tool_calls", ())]
    as_text = any("Examples:" in body["messages"][0]["content"] for body in bodies)
    return [json.loads(call["function"]["arguments"]) for call in calls], as_text


@pytest.mark.parametrize(
    ("schema", "names", "as_turns"),
    [
        (object_of(topic={"type": "integer"}), NUMBERS, True),
        (object_of(topic={"type": "boolean"}), FLAGS, True),
        (object_of(why={"type": "string"}, topic=QUEUE, v={"const": 2}), None, True),
        (
            object_of(topic={"$ref": "#/$defs/Q"}) | {"$defs": {"Q": {"enum": [1, 2, 3]}}},
            NUMBERS,
            1,
        ),
        (object_of(topic=QUEUE, urgent={"type": "boolean"}), None, False),
        (object_of(topic=QUEUE, why={"type": "string", "maxLength": 3}), None, False),
    ],
)
def test_example_turns_fit_the_schema_and_the_api_or_become_text(app, schema, names, as_turns):
    values = {x: x == "billing" for x in CUES} if names is FLAGS else names or {}
    app.reply = lambda _: tool_call({"topic": values.get("login", "login")})
    app.check = mistrals_complaint
    app.run(chat(**forced(schema)), names, examples=2, max_iterations=1)
    turns, as_text = examples_in(app.bodies)
    assert (bool(turns), as_text) == (as_turns, not as_turns)
    for arguments in turns:
        jsonschema.validate(arguments, schema)


def test_examples_become_text_where_the_server_rejects_their_turns(app):
    def reply(label):
        is_helped = "Examples:" in json.dumps(app.bodies[-1])
        return tool_call({"topic": label if is_helped else "login"})

    app.reply = reply
    app.check = lambda body: len(body["messages"]) > 2 and "a call lacks its signature"
    log = app.run(chat(**forced(object_of(topic=QUEUE))), examples=2, max_iterations=1)
    assert log.best == 1 and any("rejects examples as turns" in str(x) for x in app.events)
    exec(loop.export(log.path, format="python"), module := {})
    assert module["classify"]("parcel late") == {"topic": "shipping"}


def test_a_cache_write_for_an_hour_costs_twice_the_input(app):
    written = {"cache_creation_input_tokens": 1000, "input_tokens": 0, "output_tokens": 0}
    app.usage = written | {"cache_creation": {"ephemeral_1h_input_tokens": 600}}
    log = app.run(claude())
    assert log.summary.total_cost == pytest.approx(30 * (600 * 2 + 400 * 1.25) / 1e6)


DOCUMENT = {"type": "document", "source": {"type": "file", "file_id": "file_1"}}
WITH_DOCUMENT = {"role": "user", "content": [DOCUMENT, {"type": "text", "text": ROW["content"]}]}


@pytest.mark.parametrize(
    ("request_", "usage", "budget"),
    [
        (claude(messages=[WITH_DOCUMENT]), {"input_tokens": 30_000}, 50_000),
        (claude(messages=[WITH_DOCUMENT]), {"input_tokens": 90_000}, 1_300_000),
        (chat(n=20, max_tokens=500), {"completion_tokens": 10_000}, 45_000),
        (chat(), {"completion_tokens": 10_000}, 45_000),
    ],
)
def test_a_budget_holds_where_the_request_hides_its_size(app, request_, usage, budget):
    app.usage = usage
    with pytest.raises(Paused, match="token budget"):
        app.run(request_, token_budget=budget)
    assert len(app.bodies) * sum(usage.values()) <= budget


def test_a_document_of_known_size_is_not_reserved_for_as_if_unknown(app):
    app.usage = {"input_tokens": 30_000}
    app.works(claude(messages=[WITH_DOCUMENT]), token_budget=1_100_000)


def test_init_shows_the_text_that_is_edited_and_takes_another(app, cli):
    legal = "This service comes with no warranty of any kind. " * 5
    request = claude(system=[{"type": "text", "text": text} for text in (legal, SYSTEM)])
    assert app.run(request).iterations[0].prompt == SYSTEM
    common = ("init", "rows.csv", "--request", "app.json", "--out")
    shown = cli(*common, "first").stdout
    assert "edits system.1.text ('Route it" in shown and "system.0.text ('This service" in shown
    assert "edits system.0.text" in cli(*common, "other", "--instructions", "system.0").stdout
    assert "It has system.0.text" in cli(*common, "none", "--instructions", "system").stderr


def test_an_older_run_gets_no_gain_from_replies_that_are_read_only_now(app, monkeypatch):
    def edit(_):
        return f"{SYSTEM} Think.", "", ""

    app.reply = lambda label: f"${label}$" if label == "login" else label
    with monkeypatch.context() as older:
        older.setattr("loop.axes.reply_parser.AxisParser._between_marks", lambda *_: None)
        path = app.run(chat(), proposer=edit).path
    path.write_text(re.sub(r'("format_version": ?)4', r"\g<1>3", path.read_text(), count=1))
    with pytest.raises(loop.LoopError, match="loop run --from LOG"):
        loop.resume(path, max_iterations=1, proposer=edit)
    anew = loop.run(from_log=path, proposer=edit, max_iterations=0, out=app.folder / "anew.jsonl")
    assert read_log(anew).iterations[0].scores["B"].accuracy == 1
