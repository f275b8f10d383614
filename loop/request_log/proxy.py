"""Serves the proxy, which keeps each request, forwards it and streams the answer back untouched."""

import asyncio
import socket
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from functools import cache

import aiohttp
from aiohttp import web
from multidict import CIMultiDict, CIMultiDictProxy
from yarl import URL

from loop.errors import LoopError
from loop.request_log import store
from loop.request_log.settings import (
    LoggerSettings,
    is_loopback_address,
    load_settings,
    settings_file,
)
from loop.request_log.store import Inventory, delete, prepare_folder

_CONNECT_SECONDS = 30
_HOP_BY_HOP = (
    "connection keep-alive proxy-authenticate proxy-authorization proxy-connection te trailer "
    "transfer-encoding upgrade host expect"
)
_CHATGPT_SIGN_IN = (
    "the request logger cannot forward a ChatGPT sign-in, whose token OpenAI's API does not take; "
    "sign Codex in with an API key, or run `loop request-log disable codex`"
)

_STOCKTAKING_SECONDS = 300
_GRACE_SECONDS = 1


class Proxy:
    def __init__(self, settings: LoggerSettings, gateways: dict[str, str]) -> None:
        """Opens the proxy. `gateways` are those of one session, and override the stored ones."""
        self._gateways = gateways
        self._settings = settings
        self._settings_version: tuple[int, int] | None = None
        self._inventory = Inventory(settings.folder)
        self.session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0),
            timeout=aiohttp.ClientTimeout(sock_connect=_CONNECT_SECONDS),
            cookie_jar=aiohttp.DummyCookieJar(),
            skip_auto_headers=("Accept", "Accept-Encoding", "Content-Type", "User-Agent"),
            auto_decompress=False,
        )
        delete(self._inventory.take_expired(settings))

    def application(self) -> web.Application:
        app = web.Application(client_max_size=store.MAX_BODY_BYTES)
        app.router.add_get("/health", _health)
        app.router.add_route("*", "/{provider}/{client}/{rest:.*}", self._handle)
        return app

    async def take_stock(self) -> None:
        """Rereads the folder and prunes it, since it may be shared and requests grow old."""
        self._inventory = await asyncio.to_thread(Inventory, self._settings.folder)
        await asyncio.to_thread(delete, self._inventory.take_expired(self._settings))

    def _current_settings(self) -> LoggerSettings | None:
        """Rereads the settings if their file has changed, so that opting out works at once."""
        try:
            stat = settings_file().stat()
            version = (stat.st_ino, stat.st_mtime_ns)
            if version != self._settings_version:
                stored = load_settings()
                self._settings = stored.changed(gateways=stored.gateways | self._gateways)
                self._settings_version = version
        except (LoopError, OSError):
            return None
        return self._settings

    async def _handle(self, request: web.Request) -> web.StreamResponse:
        provider, client = request.match_info["provider"], request.match_info["client"]
        settings = self._current_settings()
        if not _is_from_this_machine(request):
            return _refusal(403, "only programs on this machine may use the request logger")
        if settings is None or not settings.allows(provider, client):
            return _refusal(404, "this route is off; see `loop request-log status`")
        if "Upgrade" in request.headers and request.method == "GET":
            return _refusal(426, "the request logger forwards HTTP, not WebSockets")
        if "ChatGPT-Account-ID" in request.headers:
            return _refusal(400, _CHATGPT_SIGN_IN)
        body = await request.read()
        path = "/" + request.rel_url.raw_path.split("/", 3)[3]
        try:
            entry = store.record(
                settings.folder,
                body,
                provider=provider,
                client=client,
                method=request.method,
                path=path,
                content_type=request.headers.get("Content-Type"),
            )
        except OSError as error:
            return _refusal(507, f"not sent, since it could not be logged: {error.strerror}")
        query = request.rel_url.raw_query_string
        address = settings.address(provider, client, path)
        target = URL(address + (f"?{query}" if query else ""), encoded=True)
        return await self._forward(request, body, target, entry)

    async def _forward(
        self, request: web.Request, body: bytes, target: URL, entry: store.Entry
    ) -> web.StreamResponse:
        started = time.perf_counter()
        response = web.StreamResponse()
        try:
            async with self.session.request(
                request.method,
                target,
                headers=_end_to_end(request.headers),
                data=body or None,
                allow_redirects=False,
                proxy=_outbound_proxy(target.scheme, target.host or ""),
            ) as upstream:
                entry.metadata.response_status = upstream.status
                response.set_status(upstream.status, upstream.reason)
                response.headers.extend(_end_to_end(upstream.headers))
                await response.prepare(request)
                async for chunk in upstream.content.iter_any():
                    # A client that has the whole answer must find the entry finished.
                    if upstream.content.at_eof():
                        self._finish(entry, started)
                    await response.write(chunk)
        except asyncio.CancelledError:
            entry.metadata.error_class = "client_disconnect"
            raise
        except (aiohttp.ClientError, OSError) as error:
            return _broken_off(request, response, entry, error)
        finally:
            self._finish(entry, started)
        return response

    def _finish(self, entry: store.Entry, started: float) -> None:
        if entry.finished:
            return
        entry.metadata.duration_ms = round((time.perf_counter() - started) * 1000, 3)
        # The request is already sent and paid for, so a full disk must not cost its answer.
        with suppress(OSError):
            entry.save_metadata()
            self._inventory.add(entry.folder, entry.metadata.timestamp)
            delete(self._inventory.take_expired(self._settings))


def _broken_off(
    request: web.Request, response: web.StreamResponse, entry: store.Entry, error: Exception
) -> web.StreamResponse:
    if request.transport is None or request.transport.is_closing():
        entry.metadata.error_class = "client_disconnect"
        return response
    entry.metadata.error_class = "upstream_error"
    if response.prepared:
        # A tidy end would pass half an answer off as a whole one.
        request.transport.close()
        return response
    entry.metadata.response_status = 502
    return _refusal(502, f"the provider could not be reached ({type(error).__name__})")


async def _health(_: web.Request) -> web.Response:
    return web.json_response({"status": "ok"})


def _refusal(status: int, message: str) -> web.Response:
    """Makes an error response in the shape whose message both providers' SDKs show."""
    error = {"type": "request_log_error", "message": message}
    return web.json_response({"type": "error", "error": error}, status=status)


def _is_from_this_machine(request: web.Request) -> bool:
    """Rejects a web page, which can reach loopback too but names its own host or origin."""
    try:
        hosts = [request.url.host, URL(request.headers.get("Origin", "http://localhost")).host]
    except ValueError:
        return False
    return all(host == "localhost" or is_loopback_address(host or "") for host in hosts)


def _end_to_end(headers: CIMultiDictProxy[str]) -> CIMultiDict[str]:
    dropped = f"{_HOP_BY_HOP} {headers.get('Connection', '')}".lower().replace(",", " ").split()
    return CIMultiDict(
        (name, text) for name, text in headers.items() if name.lower() not in dropped
    )


@cache
def _outbound_proxy(scheme: str, host: str) -> str | None:
    """Finds the proxy for a host. aiohttp's `trust_env` would look for a .netrc every time."""
    if host == "localhost" or is_loopback_address(host) or urllib.request.proxy_bypass(host):
        return None
    return urllib.request.getproxies().get(scheme)


@contextmanager
def serving(
    settings: LoggerSettings, port: int, gateways: dict[str, str] | None = None
) -> Iterator[str]:
    """Runs the proxy on a thread for the block, and yields its origin. Port 0 picks a free one."""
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
