"""Notices a server that drops the part of a prompt that does not fit its context."""

from loop.models.messages import Reply, Request

# No context is smaller. Below it, a low count is a server that leaves cached tokens out.
_LEAST_CONTEXT = 500
# English runs to about four characters a token, and no text to this many.
_MOST_CHARS_PER_TOKEN = 7
# So many requests that differ by so many characters do not have one count by chance.
_TELLING_REQUESTS = 5
_TELLING_SPREAD = 1000


class CutPromptDetector:
    def __init__(self) -> None:
        self._highest_count = 0
        self._lengths_at_highest: set[int] = set()
        self._warned = False

    def warning(self, request: Request, reply: Reply) -> str | None:
        """Given once, for the first reply that counts too few input tokens."""
        counted = reply.usage.tokens - reply.usage.output_tokens
        if self._warned or counted < _LEAST_CONTEXT:
            return None
        length = len(" ".join(request.prose.split()))
        if length <= counted * _MOST_CHARS_PER_TOKEN and not self._is_ceiling(counted, length):
            return None
        self._warned = True
        return (
            f"the server counted {counted:,} input tokens for a request of {length:,} characters, "
            "so it seems to be cutting the prompt to fit its context. Raise the context: "
            "OLLAMA_CONTEXT_LENGTH for Ollama, -c for llama.cpp, Context Length in LM Studio"
        )

    def _is_ceiling(self, counted: int, length: int) -> bool:
        """Requests of very different lengths share the highest count so far."""
        if counted < self._highest_count:
            return False
        if counted > self._highest_count:
            self._highest_count, self._lengths_at_highest = counted, set()
        lengths = self._lengths_at_highest
        lengths.add(length)
        return len(lengths) >= _TELLING_REQUESTS and max(lengths) - min(lengths) > _TELLING_SPREAD
