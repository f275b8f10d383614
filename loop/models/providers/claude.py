"""Calls Claude through the `anthropic` SDK, one message at a time or in Message Batches."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any

import anthropic
import httpx2
from pydantic import BaseModel, ValidationError

from loop.errors import LoopError
from loop.models.failures import RequestRejected, UnknownModel, failure_of
from loop.models.messages import Request, ToolCall
from loop.models.providers.protocol import THINKING_ROOM, Body, own_body
from loop.models.providers.transport import (
    TIMEOUT,
    Count,
    call_errors,
    check_addresses,
    header_setting,
    json_or_text,
    trust,
)
from loop.models.replies import Received
from loop.runlog.setup import Usage

CURRENT_MODEL = "anthropic:claude-sonnet-5-6"

# Later models think by default, and cache a shorter prefix.
_VERSION_4 = ("claude-sonnet-4", "claude-haiku-4", "claude-opus-4")
_BATCHES = "/v1/messages/batches"
# The SDK's version of the API rejects these, so an application that sends them uses an older one.
_SAMPLING = ("temperature", "top_p", "top_k")
_OLDER_VERSION = {"anthropic-version": "2023-06-01"}
# An error in a batch has a type, but no status.
_ERROR_STATUSES = {
    "invalid_request_error": 400,
    "authentication_error": 401,
    "billing_error": 402,
    "permission_error": 403,
    "not_found_error": 404,
    "request_too_large": 413,
}


class Claude:
    def __init__(self, model_id: str) -> None:
        # Passing the key keeps the SDK from spending from a profile that it finds on disk.
        if not (key := header_setting("ANTHROPIC_API_KEY")):
            raise LoopError("ANTHROPIC_API_KEY is not set. `--model local` needs no key")
        header_setting("ANTHROPIC_CUSTOM_HEADERS")
        check_addresses("ANTHROPIC_BASE_URL")
        self._model_id = model_id
        self._sdk = anthropic.Anthropic(
            api_key=key,
            max_retries=0,
            timeout=TIMEOUT,
            http_client=anthropic.DefaultHttpxClient(verify=trust("ANTHROPIC_BASE_URL")),
        )
        self.endpoint = f"anthropic {self._sdk.base_url}"
        self._is_version_4 = model_id.startswith(_VERSION_4)
        self.least_cached_tokens = 1024 if self._is_version_4 else 512

    def output_limit(self, request: Request) -> int:
        if request.exact_max_tokens or self._is_version_4:
            return request.max_tokens
        return request.max_tokens + THINKING_ROOM

    def body(self, request: Request) -> Body:
        if request.logprobs:
            raise LoopError("Claude gives no probabilities, so it takes no `logprobs` setting")
        if request.own_body:
            return own_body(request, self._model_id, "messages")
        if request.exact_temperature and request.temperature is not None:
            raise LoopError("Claude's API takes no temperature; remove the `temperature` setting")
        body: Body = {
            "model": self._model_id,
            "max_tokens": self.output_limit(request),
            "messages": [{"role": turn.role, "content": turn.text} for turn in request.turns],
        }
        if request.system:
            cached = {"type": "ephemeral"}
            body["system"] = [{"type": "text", "text": request.system, "cache_control": cached}]
        if request.schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
        if request.effort:
            body.setdefault("output_config", {})["effort"] = request.effort
        if request.tools:
            body["tools"] = [
                {
                    "name": each.name,
                    "description": each.description,
                    "input_schema": each.parameters,
                }
                for each in request.tools
            ]
        return body

    def send(self, body: Body) -> Received:
        try:
            return parse_response(self._post("/v1/messages", body, [body]))
        except UnknownModel as error:
            raise _with_current_model_hint(error) from None

    def adapt(self, rejection: RequestRejected) -> str | None:
        return None

    def submit_batch(self, bodies: Mapping[str, Body]) -> str:
        requests = [{"custom_id": key, "params": body} for key, body in bodies.items()]
        receipt = self._post(_BATCHES, {"requests": requests}, bodies.values())
        with call_errors(anthropic.APIError):
            return _Batch.model_validate(receipt).id

    def recent_batches(self, size: int, since: float) -> list[str]:
        with call_errors(anthropic.APIError):
            listed = _BatchList.model_validate_json(self._get(f"{_BATCHES}?limit=100"))
        return [
            batch.id
            for batch in listed.data
            if batch.created_at.timestamp() >= since and sum(batch.request_counts.values()) == size
        ]

    def batch_results(self, batch_id: str) -> dict[str, Received | Exception] | None:
        with call_errors(anthropic.APIError):
            batch = _Batch.model_validate_json(self._get(f"{_BATCHES}/{batch_id}"))
            if batch.processing_status != "ended":
                return None
            lines = self._get(batch.results_url or f"{_BATCHES}/{batch_id}/results").split("\n")
            entries = [
                _BatchEntry.model_validate(json_or_text(line)) for line in lines if line.strip()
            ]
        return {
            entry.custom_id: _batched_outcome(entry.result)
            for entry in entries
            if entry.result.get("type") in ("succeeded", "errored")
        }

    def close(self) -> None:
        self._sdk.close()

    # The SDK's typed methods copy a request field by field, and do not validate the reply.
    def _post(self, path: str, body: Body, messages: Iterable[Body]) -> Any:
        is_older = any(key in message for message in messages for key in _SAMPLING)
        headers = _OLDER_VERSION if is_older else {}
        with call_errors(anthropic.APIError):
            response = self._sdk.post(
                path, body=body, cast_to=httpx2.Response, options={"headers": headers}
            )
            return json_or_text(response.text)

    def _get(self, path: str) -> str:
        return self._sdk.get(path, cast_to=httpx2.Response).text


class _Batch(BaseModel):
    id: str
    created_at: datetime
    processing_status: str
    request_counts: dict[str, int]
    results_url: str | None = None


class _BatchList(BaseModel):
    data: list[_Batch]


class _BatchEntry(BaseModel):
    custom_id: str
    result: dict[str, Any]


class _CacheWrites(BaseModel):
    ephemeral_1h_input_tokens: Count = 0


class _Usage(BaseModel):
    input_tokens: Count
    output_tokens: Count
    cache_read_input_tokens: Count = 0
    cache_creation_input_tokens: Count = 0
    cache_creation: _CacheWrites | None = None


class _Block(BaseModel):
    type: str
    text: str = ""
    thinking: str = ""
    name: str = ""
    input: Any = None


class _Message(BaseModel):
    content: list[_Block]
    stop_reason: str | None = None


def parse_response(body: Any) -> Received:
    if not isinstance(body, dict):
        return Received(None)
    usage = _usage(body.get("usage"))
    try:
        message = _Message.model_validate(body)
    except ValidationError:
        return Received(usage, error=body.get("error"))
    blocks = message.content
    return Received(
        usage,
        message.stop_reason,
        text="".join(block.text for block in blocks if block.type == "text"),
        thinking="".join(block.thinking for block in blocks),
        tool_calls=tuple(ToolCall(b.name, b.input) for b in blocks if b.type == "tool_use"),
        error=body.get("error"),
        model=body.get("model"),
    )


def _usage(reported: Any) -> Usage | None:
    try:
        counts = _Usage.model_validate(reported)
    except ValidationError:
        return None
    for_an_hour = (counts.cache_creation or _CacheWrites()).ephemeral_1h_input_tokens
    return Usage(
        calls=1,
        input_tokens=counts.input_tokens,
        output_tokens=counts.output_tokens,
        cache_read_tokens=counts.cache_read_input_tokens,
        cache_write_tokens=max(counts.cache_creation_input_tokens, for_an_hour),
        cache_write_1h_tokens=for_an_hour,
    )


def _batched_outcome(result: dict[str, Any]) -> Received | Exception:
    match result:
        case {"type": "succeeded", "message": message}:
            return parse_response(message)
        case {"error": {"error": {"type": str(kind)} as error}}:
            failure = failure_of(_ERROR_STATUSES.get(kind, 500), error, {})
            return _with_current_model_hint(failure) if kind == "not_found_error" else failure
    return Received(None)


def _with_current_model_hint(error: Exception) -> LoopError:
    return UnknownModel(f"{error}. If the model is retired, a current one is {CURRENT_MODEL}")
