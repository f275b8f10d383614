"""Notices a server that drops the part of a prompt that does not fit its context."""

from collections import defaultdict

from loop.models.messages import Reply, Request

# No context is smaller. Below it, a low count is a server that leaves cached tokens out.
_LEAST_CONTEXT = 500
# English runs to about four characters a token, and no text to this many.
_MOST_CHARS_PER_TOKEN = 7
# Requests that differ by so many characters cannot have one count.
_TELLING_SPREAD = 1000


class CutPromptDetector:
    def __init__(self) -> None:
        self._lengths: defaultdict[int, set[int]] = defaultdict(set)
        self._warned = False

    def warning(self, request: Request, reply: Reply) -> str | None:
        """Given once, for the first reply that counts too few input tokens."""
        counted = reply.usage.tokens - reply.usage.output_tokens
        if self._warned or counted < _LEAST_CONTEXT:
            return None
        length = len(" ".join(request.prose.split()))
        lengths = self._lengths[counted]
        lengths.add(length)
        is_pinned = len(lengths) >= 5 and max(lengths) - min(lengths) > max(
            _TELLING_SPREAD, counted
        )
        if not is_pinned and length <= counted * _MOST_CHARS_PER_TOKEN:
            return None
        self._warned = True
        return (
            f"the server counted {counted:,} input tokens for a request of {length:,} characters, "
            "so it seems to be cutting the prompt to fit its context. Raise the context: "
            "OLLAMA_CONTEXT_LENGTH for Ollama, -c for llama.cpp, Context Length in LM Studio"
        )
