"""Calls OpenAI, or any other server of its APIs. test_servers.py shows how they differ.

Requests go to Chat Completions. Only a task's own request can go to the Responses API.
"""

import os
import re
from dataclasses import asdict
from typing import Any

import httpx2
import openai
from pydantic import BaseModel, Field, ValidationError

from loop.errors import LoopError
from loop.models.failures import RequestRejected, ServiceFault, UnknownModel, quotable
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
from loop.models.token_probabilities import tokens_of
from loop.runlog.setup import Usage

CURRENT_MODEL = "openai:gpt-5.6"

# OpenAI lists at most 20 alternatives for a token, and some servers only 5.
_TOP_LOGPROBS, _FEW_TOP_LOGPROBS = 20, 5
_FIRST_GPT_WITH_BREAKPOINTS = (5, 6)
_NO_LOGPROBS = "run without --logprobs"
_TOOLS_NEED_NO_EFFORT = (
    'With tools, this API needs the setting effort = "none" (reasoning_effort in a request file)'
)


class _InputDetails(BaseModel):
    cached_tokens: Count = 0
    cache_write_tokens: Count = 0


class _ResponseUsage(BaseModel):
    input_tokens: Count
    output_tokens: Count = 0
    input_tokens_details: _InputDetails | None = None


class _Part(BaseModel):
    type: str
    text: str = ""
    logprobs: Any = None


class _Item(BaseModel):
    type: str
    content: list[_Part] | None = None
    name: str = ""
    arguments: Any = ""
    phase: str | None = None


class _Response(BaseModel):
    status: str
    output: list[_Item]
    incomplete_details: dict[str, str] | None = None
    usage: _ResponseUsage | None = None


def _parse_responses_reply(body: Any) -> Received:
    try:
        response = _Response.model_validate(body)
    except ValidationError:
        return Received(None, error=body.get("error") if isinstance(body, dict) else None)
    messages = [x for x in response.output if x.type == "message" and x.phase != "commentary"]
    parts = [part for item in messages for part in item.content or ()]
    reason = (response.incomplete_details or {}).get("reason", response.status)
    return Received(
        _usage(response.usage) if response.usage else None,
        "refusal" if any(part.type == "refusal" for part in parts) else reason,
        text="".join(part.text for part in parts),
        tool_calls=tuple(
            _tool_call(_Function(name=item.name, arguments=item.arguments))
            for item in response.output
            if item.type == "function_call"
        ),
        error=body.get("error"),
        model=body.get("model"),
        tokens=[token for part in parts for token in tokens_of(part.logprobs)],
    )


def _usage(counts: _ResponseUsage) -> Usage:
    details = counts.input_tokens_details or _InputDetails()
    cached = details.cached_tokens + details.cache_write_tokens
    return Usage(
        calls=1,
        input_tokens=max(0, counts.input_tokens - cached),
        output_tokens=counts.output_tokens,
        cache_read_tokens=details.cached_tokens,
        cache_write_tokens=details.cache_write_tokens,
    )


class OpenAICompatible:
    least_cached_tokens = 1024

    def __init__(self, model_id: str) -> None:
        key = header_setting("OPENAI_API_KEY")
        if not key and not os.environ.get("OPENAI_BASE_URL"):
            raise LoopError("set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own")
        header_setting("OPENAI_CUSTOM_HEADERS")
        check_addresses("OPENAI_BASE_URL")
        self._model_id = model_id
        self._sdk = openai.OpenAI(
            api_key=key or "none",
            max_retries=0,
            timeout=TIMEOUT,
            http_client=openai.DefaultHttpxClient(verify=trust("OPENAI_BASE_URL")),
        )
        self.endpoint = f"openai {self._sdk.base_url}"
        # OpenAI's reasoning models reject `max_tokens` and `temperature`. Other servers need them.
        self._hosted = self._sdk.base_url.host.endswith((".openai.com", ".azure.com"))
        self._takes_temperature = not self._hosted
        self._top_logprobs = _TOP_LOGPROBS

    def output_limit(self, request: Request) -> int:
        if request.own_body:
            return request.max_tokens * (request.own_body.get("n") or 1)
        if request.exact_max_tokens:
            return request.max_tokens
        # A model's name does not tell whether it thinks.
        return request.max_tokens + (THINKING_ROOM if self._hosted else THINKING_ROOM // 4)

    def body(self, request: Request) -> Body:
        if request.own_body:
            body = own_body(request, self._model_id, "chat", "responses")
        else:
            body = self._chat_body(request)
        if not request.logprobs:
            return body
        top = {"top_logprobs": body.get("top_logprobs") or self._top_logprobs}
        if "messages" in body:
            return body | {"logprobs": True} | top
        included = dict.fromkeys([*(body.get("include") or ()), "message.output_text.logprobs"])
        return body | {"include": [*included]} | top

    def _chat_body(self, request: Request) -> Body:
        # Other servers may ignore a schema, or enforce it without showing it to the model.
        if request.schema and request.system and not self._hosted:
            request = request.with_schema_in_words()
        turns = [{"role": turn.role, "content": turn.text} for turn in request.turns]
        body: Body = {
            "model": self._model_id,
            "messages": [*self._system_messages(request), *turns],
            "max_completion_tokens" if self._hosted else "max_tokens": self.output_limit(request),
        }
        if request.temperature is not None and (
            request.exact_temperature or self._takes_temperature
        ):
            body["temperature"] = request.temperature
        if request.schema:
            schema = {"name": "answer", "strict": True, "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.system and _has_breakpoints(self._model_id):
            # Otherwise there is a breakpoint after each row, and every row is a dearer cache write.
            body["prompt_cache_options"] = {"mode": "explicit"}
        if request.effort:
            body["reasoning_effort"] = request.effort
        if request.tools:
            body["tools"] = [{"type": "function", "function": asdict(t)} for t in request.tools]
        return body

    def send(self, body: Body) -> Received:
        path = "/chat/completions" if "messages" in body else "/responses"
        try:
            # The SDK's typed method copies a request field by field, and does not validate.
            with call_errors(openai.APIError):
                response = self._sdk.post(path, body=body, cast_to=httpx2.Response)
        except RequestRejected as rejection:
            if body.get("tools") and re.search("reasoning.effort", rejection.reason):
                raise LoopError(f"{rejection}. {_TOOLS_NEED_NO_EFFORT}") from None
            is_about_logprobs = body.get("top_logprobs") and "logprobs" in rejection.reason
            if is_about_logprobs and not _allowed_alternatives(rejection, body["top_logprobs"]):
                raise LoopError(
                    f"{rejection}. This model gives no probabilities; {_NO_LOGPROBS}"
                ) from None
            raise
        except UnknownModel as error:
            raise UnknownModel(f"{error}. {self._current_models()}") from None
        parse = parse_response if "messages" in body else _parse_responses_reply
        return parse(json_or_text(response.text))

    def adapt(self, rejection: RequestRejected) -> str | None:
        """Stops sending a setting that the server has rejected, and says which.

        A gateway's address does not show that one of OpenAI's reasoning models is behind it.
        """
        if allowed := _allowed_alternatives(rejection, self._top_logprobs):
            self._top_logprobs = allowed
            return f"requests ask for {allowed} alternatives to each token"
        if not self._hosted and "max_completion_tokens" in rejection.reason:
            self._hosted, self._takes_temperature = True, False
            return "requests carry max_completion_tokens, and no temperature of ours"
        if self._takes_temperature and "temperature" in rejection.reason.lower():
            self._takes_temperature = False
            return "requests carry no temperature of ours"
        return None

    def close(self) -> None:
        self._sdk.close()

    def _system_messages(self, request: Request) -> list[dict[str, Any]]:
        if not request.system:
            return []
        content: Any = request.system
        if mark := _cache_mark(self._model_id):
            content = [{"type": "text", "text": request.system, **mark}]
        return [{"role": "system", "content": content}]

    def _current_models(self) -> str:
        try:
            with call_errors(openai.APIError):
                listing = self._sdk.get("/models", cast_to=httpx2.Response, options={"timeout": 10})
                models = _ModelList.model_validate_json(listing.text).data
        except (LoopError, ServiceFault):
            models = []
        if self._hosted or not models:
            return f"If it is a retired model of OpenAI's, a current one is {CURRENT_MODEL}"
        return "The server has " + quotable(", ".join(f"openai:{each.id}" for each in models[:5]))


def _allowed_alternatives(rejection: RequestRejected, asked: int) -> int | None:
    """Returns a smaller `top_logprobs` to try, if the rejection may be about their number."""
    if "logprobs" not in rejection.reason:
        return None
    named = [int(number) for number in re.findall(r"(?<![\w.-])\d\d?\b", rejection.reason)]
    if "top_logprobs" in rejection.reason:
        named = [number for number in named if 1 < number < asked] or [_FEW_TOP_LOGPROBS]
    return max((number for number in named if 1 < number < asked), default=None)


def _cache_mark(model_id: str) -> dict[str, Any] | None:
    """Returns the mark after the system text without which this model caches no prefix."""
    if _has_breakpoints(model_id):
        return {"prompt_cache_breakpoint": {"mode": "explicit"}}
    if model_id.startswith("anthropic/claude"):  # This is OpenRouter's name for Claude.
        return {"cache_control": {"type": "ephemeral"}}
    return None


def _has_breakpoints(model_id: str) -> bool:
    version = re.match(r"(?:openai/)?gpt-(\d)(?:\.(\d+))?\b", model_id)
    number = (int(version[1]), int(version[2] or 0)) if version else (0, 0)
    return number >= _FIRST_GPT_WITH_BREAKPOINTS


class _Model(BaseModel):
    id: str


class _ModelList(BaseModel):
    data: list[_Model]


class _PromptDetails(BaseModel):
    cached_tokens: Count = 0
    cache_write_tokens: Count = 0


class _ChatUsage(BaseModel):
    prompt_tokens: Count
    completion_tokens: Count = 0
    total_tokens: Count = 0
    prompt_tokens_details: _PromptDetails | None = None
    prompt_cache_hit_tokens: Count = 0
    """This is DeepSeek's name for cached tokens."""
    cost: Any = None
    """This is OpenRouter's own charge, in dollars."""
    is_byok: Any = False
    """With the user's own upstream key, `cost` is only OpenRouter's fee."""


class _Function(BaseModel):
    name: str
    arguments: Any = None


class _ToolCall(BaseModel):
    function: _Function


class _ChatMessage(BaseModel):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning_content: Any = None
    reasoning: Any = None
    tool_calls: list[_ToolCall] | None = None
    function_call: _Function | None = None
    """This answers a request that has the older `functions`."""


class _Choice(BaseModel):
    message: _ChatMessage | None = None
    """Gemini sends none with a reply that it filtered."""
    finish_reason: str | None = None
    logprobs: Any = None
    error: Any = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


def parse_response(body: Any) -> Received:
    if not isinstance(body, dict):
        return Received(None)
    usage, cost = _charge(body.get("usage"))
    try:
        choice = _Completion.model_validate(body).choices[0]
    except ValidationError:
        return Received(usage, error=body.get("error"), cost=cost)
    message = choice.message or _ChatMessage()
    thinking = message.reasoning_content or message.reasoning
    functions = [call.function for call in message.tool_calls or ()]
    return Received(
        usage,
        "refusal" if message.refusal else choice.finish_reason,
        text=_answer_text(message.content),
        thinking=thinking if isinstance(thinking, str) else "",
        tool_calls=tuple(map(_tool_call, functions or filter(None, [message.function_call]))),
        error=body.get("error") or choice.error,
        cost=cost,
        model=body.get("model"),
        tokens=tokens_of(
            choice.logprobs.get("content") if isinstance(choice.logprobs, dict) else None
        ),
    )


def _answer_text(content: str | list[dict[str, Any]] | None) -> str:
    if isinstance(content, list):
        return "".join(str(part.get("text", "")) for part in content if part.get("type") == "text")
    return content or ""


def _tool_call(function: _Function) -> ToolCall:
    given = function.arguments
    return ToolCall(function.name, json_or_text(given) if isinstance(given, str) else given)


def _charge(reported: Any) -> tuple[Usage | None, float | None]:
    try:
        counts = _ChatUsage.model_validate(reported)
    except ValidationError:
        return None, None
    details = counts.prompt_tokens_details or _PromptDetails()
    read = details.cached_tokens or counts.prompt_cache_hit_tokens
    usage = Usage(
        calls=1,
        input_tokens=max(0, counts.prompt_tokens - read - details.cache_write_tokens),
        # Gemini counts thinking in the total alone.
        output_tokens=max(counts.completion_tokens, counts.total_tokens - counts.prompt_tokens),
        cache_read_tokens=read,
        cache_write_tokens=details.cache_write_tokens,
    )
    is_dollars = type(counts.cost) in (int, float) and 0 <= counts.cost < 1e6
    return usage, float(counts.cost) if is_dollars and not counts.is_byok else None
