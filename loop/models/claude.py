"""Claude, through the `anthropic` SDK: single messages and Message Batches."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import anthropic
import httpx2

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

_THINKING_OFF_BY_DEFAULT = ("claude-sonnet-4", "claude-haiku-4", "claude-opus-4")
_FINISHES: dict[str, Finish] = {
    "end_turn": "complete",
    "stop_sequence": "complete",
    "refusal": "refused",
}
_PASSING_BATCH_ERRORS = ("api_error", "overloaded_error", "rate_limit_error", "timeout_error")


class Claude:
    def __init__(self, model_id: str) -> None:
        # Passing the key keeps the SDK from spending from a profile that it finds on disk.
        if not (key := os.environ.get("ANTHROPIC_API_KEY", "").strip()):
            raise LoopError("ANTHROPIC_API_KEY is not set. `--model local` needs no key")
        self._model_id = model_id
        self._sdk = anthropic.Anthropic(
            api_key=key, max_retries=0, timeout=anthropic.Timeout(TIMEOUT_SECONDS, connect=10)
        )
        self.endpoint = f"anthropic {self._sdk.base_url}"

    def output_limit(self, request: Request) -> int:
        thinks = not self._model_id.startswith(_THINKING_OFF_BY_DEFAULT)
        return request.max_tokens + THINKING_ROOM * thinks

    def body(self, request: Request) -> Body:
        body: Body = {
            "model": self._model_id,
            "max_tokens": self.output_limit(request),
            "messages": [{"role": "user", "content": request.user}],
        }
        if request.system:
            cached = {"type": "ephemeral"}
            body["system"] = [{"type": "text", "text": request.system, "cache_control": cached}]
        if request.schema:
            body["output_config"] = {"format": {"type": "json_schema", "schema": request.schema}}
        return body

    def send(self, body: Body) -> Reply:
        with _sorted_failures():
            return _reply(self._sdk.messages.create(**body))

    def submit_batch(self, bodies: Mapping[str, Body]) -> str:
        requests: Any = [{"custom_id": key, "params": body} for key, body in bodies.items()]
        with _sorted_failures():
            return self._sdk.messages.batches.create(requests=requests).id

    def recent_batches(self, size: int, since: float) -> list[str]:
        with _sorted_failures():
            return [
                batch.id
                for batch in self._sdk.messages.batches.list(limit=100).data
                if batch.created_at.timestamp() >= since
                and sum(count for _, count in batch.request_counts) == size
            ]

    def batch_results(self, batch_id: str) -> dict[str, Reply | LoopError] | None:
        """`None` until the batch ends. Requests that are worth sending again are left out."""
        outcomes: dict[str, Reply | LoopError] = {}
        with _sorted_failures():
            try:
                if self._sdk.messages.batches.retrieve(batch_id).processing_status != "ended":
                    return None
                entries = list(self._sdk.messages.batches.results(batch_id))
            except anthropic.NotFoundError:  # Results are kept for 29 days.
                return {}
            for entry in entries:
                if entry.result.type == "succeeded":
                    outcomes[entry.custom_id] = _reply(entry.result.message)
                elif entry.result.type == "errored":
                    error = entry.result.error.error
                    if error.type not in _PASSING_BATCH_ERRORS:
                        cause = f"a batched request failed ({error.type}: {error.message})"
                        outcomes[entry.custom_id] = LoopError(redact(cause))
        return outcomes

    def close(self) -> None:
        self._sdk.close()


def _reply(message: anthropic.types.Message) -> Reply:
    usage = message.usage
    return Reply(
        text=redact("".join(block.text for block in message.content if block.type == "text")),
        finish=_FINISHES.get(message.stop_reason or "", "truncated"),
        usage=Usage(
            calls=1,
            input_tokens=usage.input_tokens,
            output_tokens=usage.output_tokens,
            cache_read_tokens=usage.cache_read_input_tokens or 0,
            cache_write_tokens=usage.cache_creation_input_tokens or 0,
        ),
    )


@contextmanager
def _sorted_failures() -> Iterator[None]:
    try:
        yield
    except (
        anthropic.EnforcedSpendLimitReachedError,
        anthropic.ContractSpendLimitReachedError,
    ) as error:
        raise spend_cap_reached(error.api_message or error.message) from None
    except anthropic.APIStatusError as error:
        message = error.api_message or error.message
        raise http_failure(error.status_code, message, error.response.headers) from None
    except (anthropic.APIConnectionError, httpx2.TransportError) as error:
        raise PassingFault(f"no answer from the server ({error})") from None
    except (AttributeError, TypeError, ValueError, anthropic.AnthropicError):
        # The SDK does not validate replies, so a proxy's HTML page arrives as if it were one.
        raise PassingFault("the reply is not in the format of the Messages API") from None
