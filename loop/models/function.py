"""Makes a model of the user's own `function(prompt, text)`, which may be plain or async."""

import asyncio
import hashlib
import inspect
import pkgutil
import sys
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from types import CodeType
from typing import Any, TypeVar

from loop.errors import LoopError
from loop.events import Callbacks
from loop.models.client import DEFAULT_CONCURRENCY
from loop.models.model import Model
from loop.redaction import redact
from loop.runlog.records import FUNCTION_PREFIX

Input = TypeVar("Input")
Output = TypeVar("Output")

PREFIX = FUNCTION_PREFIX

# It returns a label, a list of them, `{axis: label}`, a model's reply as text, or `None`.
UserFunction = Callable[[str, str], Any]


def function_fingerprint(function: Callable[..., Any]) -> str:
    """Hashes a function's own code, to tell it from another of the same name.

    The values that it closes over, and the code that it calls, are not part of the hash.
    """
    while isinstance(function, partial):
        function = function.func
    function = getattr(function, "__wrapped__", function)
    code = getattr(function, "__code__", None)
    with suppress(AttributeError):
        code = code or type(function).__call__.__code__
    described = _stable_form(code) if code else type(function).__qualname__
    return hashlib.sha256(repr(described).encode(errors="replace")).hexdigest()[:16]


def _stable_form(value: object) -> object:
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [*map(_stable_form, value.co_consts)]
    # A set's order differs from one process to the next.
    return sorted(map(repr, value)) if isinstance(value, frozenset) else value


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


class UserCode:
    """Calls a user's function from any thread, and beside any event loop.

    All coroutines run on one event loop of its own, since async clients stay bound to theirs.
    """

    def __init__(
        self, function: Callable[..., Any], role: str, concurrency: int, callbacks: Callbacks
    ) -> None:
        self._function = function
        self._role = role
        self._concurrency = concurrency
        self._callbacks = callbacks
        self._loop: asyncio.AbstractEventLoop | None = None
        self._lock = threading.Lock()

    def call(self, *arguments: str) -> Any:
        self._callbacks.check()
        try:
            given = self._function(*arguments)
            if inspect.isawaitable(given):
                return asyncio.run_coroutine_threadsafe(_awaited(given), self._own_loop()).result()
        except Exception as error:
            raise LoopError(redact(f"{self._role} raised {error!r}")) from error
        return given

    def map(self, work: Callable[[Input], Output], items: Sequence[Input]) -> Iterator[Output]:
        """Yields the results in order. After a failure, no more of the work is begun."""
        if self._concurrency == 1:
            yield from map(work, items)
            return
        pool = ThreadPoolExecutor(self._concurrency)
        try:
            yield from pool.map(work, items)
        finally:
            pool.shutdown(cancel_futures=True)

    def close(self) -> None:
        if self._loop:
            self._loop.call_soon_threadsafe(self._loop.stop)

    def _own_loop(self) -> asyncio.AbstractEventLoop:
        with self._lock:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_run_event_loop, args=(self._loop,), daemon=True).start()
            return self._loop


async def _awaited(given: Awaitable[Any]) -> Any:
    return await given


def _run_event_loop(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()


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
    """Imports `python:MODULE:FUNCTION`, looking in the current folder first as `python -m` does."""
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
