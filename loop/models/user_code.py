"""Calls a user's function, plain or async, from any thread and beside any event loop."""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from loop.errors import LoopError
from loop.events import Callbacks
from loop.redaction import redact

Given = TypeVar("Given")
Made = TypeVar("Made")


def is_async(function: Callable[..., Any]) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


class UserCode:
    """All coroutines run on one event loop of its own, since async clients stay bound to theirs."""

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

    def map(self, work: Callable[[Given], Made], items: Sequence[Given]) -> Iterator[Made]:
        """In order. After a failure, no more of the work is begun."""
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
                threading.Thread(target=_serve, args=(self._loop,), daemon=True).start()
            return self._loop


async def _awaited(given: Awaitable[Any]) -> Any:
    return await given


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    loop.run_forever()
    loop.close()
