"""Runs the proxy on a thread of its own, for as long as a `with` block lasts."""

import asyncio
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress

from aiohttp import web

from loop.errors import LoopError
from loop.guard.request_log.proxy import Proxy
from loop.guard.request_log.settings import LoggerSettings
from loop.guard.request_log.store import prepare_folder

_STOCKTAKING_SECONDS = 300
_GRACE_SECONDS = 1


@contextmanager
def serving(
    settings: LoggerSettings, port: int, gateways: dict[str, str] | None = None
) -> Iterator[str]:
    """Yields the proxy's origin. Port 0 picks a free one."""
    prepare_folder(settings.folder)
    started: Future[None] = Future()
    stop: Future[None] = Future()

    def run(listener: socket.socket) -> None:
        try:
            asyncio.run(_serve(settings, gateways or {}, listener, started, stop))
        except Exception as error:
            started.set_exception(error)

    with _listen(settings, port) as listener:
        thread = threading.Thread(target=run, args=[listener], daemon=True)
        thread.start()
        try:
            started.result()
            yield settings.origin(listener.getsockname()[1])
        finally:
            stop.set_result(None)
            thread.join()


def _listen(settings: LoggerSettings, port: int) -> socket.socket:
    family = socket.AF_INET6 if ":" in settings.bind_host else socket.AF_INET
    try:
        return socket.create_server((settings.bind_host, port), family=family)
    except OSError as error:
        cause = str(error.strerror).partition(" (")[0]
        raise LoopError(f"cannot listen on {settings.origin(port)}: {cause}") from None


async def _serve(
    settings: LoggerSettings,
    gateways: dict[str, str],
    listener: socket.socket,
    started: Future[None],
    stop: Future[None],
) -> None:
    proxy = Proxy(settings, gateways)
    runner = web.AppRunner(
        proxy.application(),
        access_log=None,
        auto_decompress=False,
        handler_cancellation=True,
        shutdown_timeout=_GRACE_SECONDS,
    )
    async with proxy.session:
        await runner.setup()
        await web.SockSite(runner, listener, backlog=1024).start()
        started.set_result(None)
        stopped = asyncio.wrap_future(stop)
        while not stopped.done():
            await asyncio.wait([stopped], timeout=_STOCKTAKING_SECONDS)
            if not stopped.done():
                with suppress(OSError):
                    await proxy.take_stock()
        await runner.cleanup()
