"""Files that other programs write: an application's request, and another optimizer's run."""

import json
from contextlib import suppress
from pathlib import Path

from fuzz.target import Target, saved
from loop.axes.axis import AXIS_KINDS
from loop.importing.search import read_search
from loop.task.request_file import read_request

_AXIS = AXIS_KINDS["single"]("topic", ["billing", "login"])


def _requests() -> list[bytes]:
    schema = {
        "properties": {"topic": {"$ref": "#/$defs/Topic"}, "tags": {"anyOf": [{"enum": ["a"]}]}},
        "$defs": {"Topic": {"enum": _AXIS.labels}},
    }
    turns = [
        {"role": "assistant", "content": [{"type": "text", "text": '{"topic": "login"}'}]},
        {"role": "user", "content": "{{text}}"},
    ]
    tool = {"name": "route", "input_schema": schema}
    reply = {"type": "json_schema", "json_schema": {"schema": schema}}
    bodies = (
        {"system": "Sort.", "messages": turns, "tools": [tool], "tool_choice": {"name": "route"}},
        {"messages": [{"role": "system", "content": "Sort."}, *turns], "response_format": reply},
        {"instructions": "Sort.", "input": "{{text}}", "max_output_tokens": 20},
    )
    return [json.dumps(body, indent=1).encode() for body in bodies]


def _read_request(content: bytes, folder: Path) -> None:
    request = read_request(saved(content, folder / "request.json"))
    assert request.prompt and request.record
    with suppress(ValueError):  # How each says that the user must choose.
        request.reply_format()
        request.label_field(_AXIS, is_primary=True)


def _searches() -> list[bytes]:
    result = {
        "candidates": [{"system": "Sort."}, {"system": "Sort well."}, {"system": "Guess."}],
        "parents": [[None], [0], [0, 1]],
        "val_subscores": [{"0": 0, "1": 1}, {"0": 1, "1": 1}, {"0": 0, "1": 0.5}],
    }
    signature = {"instructions": "Sort well.", "fields": [{"prefix": "Text:", "description": "a"}]}
    program = {"predict": {"signature": signature, "demos": [{"text": "a", "topic": "login"}]}}
    return [json.dumps(each, indent=1).encode() for each in (result, program)]


def _read_search(content: bytes, folder: Path) -> None:
    read_search(saved(content, folder / "result.json"), "Sort.")


TARGETS = {
    "request": Target(_requests, _read_request),
    "optimizer-run": Target(_searches, _read_search),
}
