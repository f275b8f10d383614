"""What to ship: the request that was measured, and a function that sends it."""

import json
from pprint import pformat
from string import Template
from typing import Any

from loop.errors import LoopError
from loop.models.call_format import CallFormat
from loop.models.registry import open_provider, split_name
from loop.optimize.sent_request import placeholder_item
from loop.runlog.reader import RunLog

_SENDERS = {
    "anthropic": """\
    reply = _client().post("/v1/messages", body=request(row), cast_to=object)
    if reply["stop_reason"] == "refusal":
        return ""
    return "".join(block["text"] for block in reply["content"] if block["type"] == "text")""",
    "openai": """\
    reply = _client().post("/chat/completions", body=request(row), cast_to=object)
    return (reply["choices"][0].get("message") or {}).get("content") or \"\"""",
}
_CLIENTS = {"anthropic": "anthropic.Anthropic()", "openai": "openai.OpenAI()"}

_MODULE = Template(r'''"""The classifier that loop-replay measured. It needs only the $sdk package.

classify(row) takes a text, or a dict with the keys in COLUMNS, and returns a label for each axis.
None is no answer, which the run counted as wrong.
"""

import copy
import functools
import json
import re

import $sdk

REQUEST = $request
COLUMNS = $columns
AXES = $axes
IS_FREE_TEXT = $is_free_text


def classify(row):
    return parse(send(row))


def request(row):
    texts = {COLUMNS[0]: row} if isinstance(row, str) else row
    values = {name: re.sub(r"\r\n?", "\n", texts[name]).strip() for name in COLUMNS}
    body = copy.deepcopy(REQUEST)
    message = body["messages"][-1]
    message["content"] = re.sub(
        r"\{\{([^{}\n]+)\}\}", lambda m: values.get(m[1].strip(), m[0]), message["content"]
    )
    return body


def send(row):
$sender


def parse(reply):
    reply = re.split(r"</think(?:ing)?>", reply)[-1].strip()
    found = None if IS_FREE_TEXT else _last_object(reply)
    answers = {}
    for name, axis in AXES.items():
        given = None if answers else reply  # A bare label answers the first axis.
        if found is not None:
            given = _at(found, axis["field"])
        elif axis["pattern"]:
            matches = [*re.finditer(axis["pattern"], reply)]
            given = next(filter(None, matches[-1].groups()), None) if matches else None
        answers[name] = (_labels if axis["several"] else _label)(given, axis["labels"])
    return answers


@functools.cache
def _client():
    return $client


def _last_object(reply):
    found, at = None, 0
    while (at := reply.find("{", at)) >= 0:
        try:
            found, at = json.JSONDecoder(strict=False).raw_decode(reply, at)
        except json.JSONDecodeError as error:
            at = max(at + 1, error.pos)
    return found


def _at(value, path):
    for step in [path] if path in value else path.split("."):
        value = {str(i): x for i, x in enumerate(value)} if isinstance(value, list) else value
        value = value.get(step) if isinstance(value, dict) else None
    return value


def _label(given, labels):
    def key(text):
        text = re.sub(r"_|(?<=\w)-", " ", str(text).casefold().strip(" \n*_`\"'.!"))
        return re.sub(r"(?<=\d)\.0+$$", "", " ".join(text.split()))

    alike = [label for label in labels if given is not None and key(label) == key(given)]
    return given if given in alike else alike[0] if len(alike) == 1 else None


def _labels(given, labels):
    if isinstance(given, str):
        parts = [given] if _label(given, labels) else re.split(r"[,;|\n]", given.strip("[]"))
        given = [] if given.casefold().strip(".") in ("none", "[]") else parts
    found = [_label(item, labels) for item in given] if isinstance(given, list) else [None]
    return None if None in found else [label for label in labels if label in found]
''')


def request_text(log: RunLog) -> str:
    return json.dumps(_measured_request(log), ensure_ascii=False, indent=2) + "\n"


def python_text(log: RunLog) -> str:
    """Users' text enters only as Python literals."""
    metadata, request = log.metadata, _measured_request(log)
    sdk = metadata.model.partition(":")[0]
    axes = {
        name: {
            "labels": axis.labels,
            "several": axis.takes_several,
            "field": metadata.axes[name].reply_field or name,
            "pattern": metadata.axes[name].reply_pattern,
        }
        for name, axis in metadata.open_axes().items()
    }
    literals = {
        "request": request,
        "columns": metadata.text_columns or ["text"],
        "axes": axes,
        "is_free_text": metadata.reply.format == "text",
    }
    return _MODULE.substitute(
        {name: pformat(value, width=90, sort_dicts=False) for name, value in literals.items()},
        sdk=sdk,
        client=_CLIENTS[sdk],
        sender=_SENDERS[sdk],
    )


def _measured_request(log: RunLog) -> dict[str, Any]:
    """A log of format 1 does not hold it, so there it is written again as that version wrote it."""
    metadata, winner = log.metadata, log.iterations[log.best]
    if split_name(metadata.model) is None or metadata.primary_axis is None:
        raise LoopError(
            f"this run sent no request that could be shipped: its classifier is {metadata.model}. "
            "`loop export` gives the prompt, and `loop label` applies it"
        )
    if winner.request:
        return winner.request
    request = CallFormat.of(metadata).request(winner.prompt, placeholder_item(metadata))
    provider = open_provider(metadata.model)
    try:
        return provider.body(request)
    finally:
        provider.close()
