"""OpenAI, vLLM, Ollama, llama.cpp and any other server of the Chat Completions API."""

import os

import openai

from loop.errors import LoopError
from loop.models.messages import Finish, Reply, Request
from loop.models.provider import (
    THINKING_ROOM,
    TIMEOUT_SECONDS,
    Body,
    PassingFault,
    http_failure,
    redact,
    spend_cap_reached,
)
from loop.runlog.records import Usage

_FINISHES: dict[str, Finish] = {"length": "truncated", "content_filter": "refused"}


class OpenAICompatible:
    def __init__(self, model_id: str) -> None:
        key = os.environ.get("OPENAI_API_KEY", "").strip()
        if not key and not os.environ.get("OPENAI_BASE_URL"):
            raise LoopError("set OPENAI_API_KEY, or OPENAI_BASE_URL for a server of your own")
        self._model_id = model_id
        self._sdk = openai.OpenAI(
            api_key=key or "none",
            max_retries=0,
            timeout=openai.Timeout(TIMEOUT_SECONDS, connect=10),
        )
        self.endpoint = f"openai {self._sdk.base_url}"
        # OpenAI's reasoning models reject `max_tokens` and `temperature`. Other servers need them.
        self._hosted = self._sdk.base_url.host.endswith((".openai.com", ".azure.com"))

    def output_limit(self, request: Request) -> int:
        # A model's name does not tell whether it thinks.
        return request.max_tokens + (THINKING_ROOM if self._hosted else THINKING_ROOM // 4)

    def body(self, request: Request) -> Body:
        system = [{"role": "system", "content": request.system}] if request.system else []
        body: Body = {
            "model": self._model_id,
            "messages": [*system, {"role": "user", "content": request.user}],
            "max_completion_tokens" if self._hosted else "max_tokens": self.output_limit(request),
        }
        if request.temperature is not None and not self._hosted:
            body["temperature"] = request.temperature
        if request.schema:
            schema = {"name": "answer", "strict": True, "schema": request.schema}
            body["response_format"] = {"type": "json_schema", "json_schema": schema}
        return body

    def send(self, body: Body) -> Reply:
        try:
            return _reply(self._sdk.chat.completions.create(**body))
        except openai.APIStatusError as error:
            details = error.body if isinstance(error.body, dict) else {}
            message = str(details.get("message") or error.message)
            if "insufficient_quota" in (error.code, error.type):
                raise spend_cap_reached(message) from None
            raise http_failure(error.status_code, message, error.response.headers) from None
        except openai.APIConnectionError as error:
            raise PassingFault(f"no answer from the server ({error})") from None
        except (AttributeError, IndexError, TypeError, ValueError, openai.OpenAIError):
            raise PassingFault("the reply is not a chat completion") from None

    def close(self) -> None:
        self._sdk.close()


def _reply(completion: openai.types.chat.ChatCompletion) -> Reply:
    choice, usage = completion.choices[0], completion.usage
    if usage is None:
        raise LoopError("the server reports no token usage, so no budget could be kept")
    details = usage.prompt_tokens_details
    read = (details and details.cached_tokens) or 0
    written = getattr(details, "cache_write_tokens", None) or 0
    finish = _FINISHES.get(choice.finish_reason, "complete")
    return Reply(
        text=redact(choice.message.content or ""),
        finish="refused" if choice.message.refusal else finish,
        usage=Usage(
            calls=1,
            input_tokens=usage.prompt_tokens - read - written,
            output_tokens=usage.completion_tokens,
            cache_read_tokens=read,
            cache_write_tokens=written,
        ),
    )
