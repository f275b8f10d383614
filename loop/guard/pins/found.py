"""A prompt, and where it came from."""

import re
from typing import Any, NamedTuple

from loop.errors import LoopError


class Found(NamedTuple):
    prompt: dict[str, Any]
    provenance: dict[str, str]
    fixed: bool = True
    """False if the pin may mean something else tomorrow, as a branch or a range does."""
    warning: str | None = None


class Unreachable(LoopError):
    """The pin's host gave no answer, so the last one may stand in."""


def without_secrets(text: str) -> str:
    """Takes the password and the query out of each URL."""
    return re.sub(r"(?<=://)[^/\s]*@|\?[^\s#']+", "", text)
