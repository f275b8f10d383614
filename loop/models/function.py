"""The user's own `function(prompt, text)` as a model."""

import pkgutil
import sys
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from loop.errors import LoopError
from loop.models.client import DEFAULT_CONCURRENCY
from loop.models.fingerprints import function_fingerprint
from loop.models.model import Model
from loop.models.user_code import is_async
from loop.redaction import redact

PREFIX = "python:"

# It returns a label, a list of them, `{axis: label}`, a model's reply as text, or `None`.
UserFunction = Callable[[str, str], Any]


@dataclass(frozen=True, kw_only=True)
class FunctionModel(Model):
    function: UserFunction = field(hash=False)
    usual_concurrency: int


def function_name(function: Callable[..., Any]) -> str:
    return PREFIX + getattr(function, "__name__", type(function).__name__)


def resolve(function: UserFunction, cache_name: str | None) -> FunctionModel:
    return FunctionModel(
        function_name(function),
        None,
        function_fingerprint(function),
        note="The classifier is the user's own function; what it spends is not counted.",
        description="The classifier is the user's own program, which is given the prompt and one "
        "text. Unless the failures show otherwise, take it to be a language model.",
        function=function,
        cache_name=cache_name,
        # A plain function may not be safe on other threads, so it gets them only when asked to.
        usual_concurrency=DEFAULT_CONCURRENCY if is_async(function) else 1,
    )


def load(spec: str, cache_name: str | None) -> FunctionModel:
    """The module is looked for in the current folder first, as `python -m` would."""
    target = spec.removeprefix(PREFIX)
    if ":" not in target:
        raise LoopError(f"{spec} names no module; write {PREFIX}MODULE:FUNCTION")
    if (here := str(Path.cwd())) not in sys.path:
        sys.path.insert(0, here)
    try:
        function = pkgutil.resolve_name(target)
    except Exception as error:  # A module can fail in any way at all as it loads.
        raise LoopError(redact(f"cannot load {spec}: {error!r}")) from error
    if not callable(function):
        raise LoopError(f"{spec} is a {type(function).__name__}, not a function")
    return replace(resolve(function, cache_name), name=spec, usual_concurrency=DEFAULT_CONCURRENCY)
