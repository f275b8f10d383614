"""Small requests and replies, for tests of the client."""

import json

import pytest

from loop.events import Callbacks
from loop.models.budget import Meter
from loop.models.client import Client
from loop.models.messages import Request
from loop.models.resolution import resolve_model
from tests.fake_api import Raw, Says

MODELS = ["anthropic", "openai:toy"]
each_provider = pytest.mark.parametrize("model", MODELS)

SCHEMA = {"type": "object", "properties": {"topic": {"type": "string", "enum": ["a", "b"]}}}
ANSWER = Says('{"topic": "a"}')


def rows(count, system="Sort it.", **fields):
    return [Request(system, f"row {n}", 10, SCHEMA, temperature=0, **fields) for n in range(count)]


def noting(notices, cancel=None):
    return Callbacks(lambda event: notices.append(event.message), cancel)


def open_client(model, *, meter=None, concurrency=8, retries=7, callbacks=None, batched=False):
    model = resolve_model(model)
    return Client(
        model.name, model.price, meter or Meter(), concurrency, retries, callbacks, batched
    )


def ask(model, requests, notices=None, **options):
    with open_client(
        model, callbacks=noting([] if notices is None else notices), **options
    ) as client:
        return client.complete(requests)


def body(value):
    return Raw(json.dumps(value).encode(), "application/json")


def completion(message, reason="stop", **usage):
    counts = {"prompt_tokens": 100, "completion_tokens": 10} | usage
    return body({"choices": [{"message": message, "finish_reason": reason}], "usage": counts})
