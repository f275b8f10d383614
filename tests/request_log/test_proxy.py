import asyncio
import gzip
import json
import shutil
from contextlib import asynccontextmanager

import aiohttp
import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from loop.request_log.commands import configure, disable, list_requests
from loop.request_log.proxy import serving
from loop.request_log.settings import load_settings

ROUTE = "/openai/generic/v1/chat/completions"


@pytest.fixture
def through_proxy(opt_in):
    """Runs `visit(session)` against a proxy in front of `upstream`."""

    @asynccontextmanager
    async def connected(upstream, settings):
        provider = RawTestServer(upstream, host="127.0.0.1")
        await provider.start_server(auto_decompress=False)
        opt_in(f"http://127.0.0.1:{provider.port}", **settings)
        with serving(load_settings(), port=0) as origin:
            async with aiohttp.ClientSession(origin, auto_decompress=False) as session:
                yield session
        await provider.close()

    def run(upstream, visit, **settings):
        async def main():
            async with asyncio.timeout(60), connected(upstream, settings) as session:
                return await visit(session)

        return asyncio.run(main())

    return run


async def ok(request):
    return web.Response(text="private answer")


def logged(key):
    return [request.metadata[key] for request in list_requests()]


@pytest.mark.parametrize("encoding", ["identity", "gzip"])
def test_exact_bytes_are_forwarded_and_kept_but_no_key_query_or_answer(
    through_proxy, tmp_path, encoding
):
    body = b'{ "b":1,\r\n"a": "\xff" }'
    body = gzip.compress(body) if encoding == "gzip" else body
    seen = []

    async def upstream(request):
        seen.extend([await request.read(), request.raw_path, request.headers["Authorization"]])
        return web.Response(status=429, text="private answer", headers={"Retry-After": "3"})

    async def visit(session):
        headers = {"Authorization": "Bearer private-key", "Content-Encoding": encoding}
        reply = await session.post(f"{ROUTE}?key=private%26q", data=body, headers=headers)
        return reply.status, reply.headers["Retry-After"], await reply.text()

    assert through_proxy(upstream, visit) == (429, "3", "private answer")
    assert seen == [body, "/v1/chat/completions?key=private%26q", "Bearer private-key"]
    [request] = list_requests()
    assert request.body_file.read_bytes() == body
    assert (request.metadata["response_status"], request.metadata["error_class"]) == (429, None)
    for path in (tmp_path / "kept").rglob("*"):
        assert path.stat().st_mode & 0o777 == (0o700 if path.is_dir() else 0o600)
    assert not any(b"private" in f.read_bytes() for f in tmp_path.rglob("*") if f.is_file())


def test_a_hundred_streams_each_arrive_before_any_ends(through_proxy):
    everyone_has_a_chunk = asyncio.Barrier(101)
    go_on = asyncio.Event()

    async def upstream(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"first\n")
        await go_on.wait()
        await response.write(b"last\n")
        return response

    async def stream(session):
        reply = await session.post(ROUTE, data=b"{}")
        first = await reply.content.readline()
        await everyone_has_a_chunk.wait()
        return first + await reply.content.read()

    async def visit(session):
        streams = asyncio.gather(*(stream(session) for _ in range(100)))
        await everyone_has_a_chunk.wait()
        go_on.set()
        return await streams

    assert through_proxy(upstream, visit) == [b"first\nlast\n"] * 100
    assert logged("response_status") == [200] * 100


def test_a_broken_stream_reaches_the_client_as_broken(through_proxy):
    async def upstream(request):
        response = web.StreamResponse()
        await response.prepare(request)
        await response.write(b"half")
        request.transport.close()
        return response

    async def visit(session):
        with pytest.raises(aiohttp.ClientPayloadError):
            await (await session.post(ROUTE)).read()

    through_proxy(upstream, visit)
    assert logged("error_class") == ["upstream_error"]


def test_a_client_that_leaves_ends_the_providers_stream(through_proxy):
    ended = asyncio.Event()

    async def upstream(request):
        response = web.StreamResponse()
        await response.prepare(request)
        try:
            await asyncio.Event().wait()
        finally:
            ended.set()

    async def visit(session):
        (await session.post(ROUTE)).close()
        await ended.wait()

    through_proxy(upstream, visit)
    assert logged("error_class") == ["client_disconnect"]


def test_refused_requests_are_not_forwarded(through_proxy, tmp_path):
    forwarded = []

    async def upstream(request):
        forwarded.append(request)
        return web.Response()

    async def visit(session):
        replies = [
            await session.get("/health"),
            await session.post("/openai/codex/v1/responses"),
            await session.post(ROUTE, headers={"Host": "pages.example"}),
            await session.post(ROUTE, headers={"Origin": "https://pages.example"}),
            await session.post(ROUTE, headers={"ChatGPT-Account-ID": "made-up"}),
        ]
        assert "sign Codex in with an API key" in await replies[-1].text()
        shutil.rmtree(tmp_path / "kept")
        (tmp_path / "kept").touch()
        replies.append(await session.post(ROUTE))
        disable()
        replies.append(await session.post(ROUTE))
        return [reply.status for reply in replies]

    assert through_proxy(upstream, visit) == [200, 404, 403, 403, 400, 507, 404]
    assert forwarded == []


def test_an_unreachable_provider_gives_502(through_proxy):
    async def visit(session):
        configure(upstreams={"openai": "http://127.0.0.1:9"})
        return (await session.post(ROUTE)).status

    assert through_proxy(ok, visit) == 502
    assert logged("error_class") == ["upstream_error"]


def test_the_oldest_requests_go_once_the_folder_is_full(through_proxy):
    async def visit(session):
        for number in range(5):
            await session.post(ROUTE, data=json.dumps([number, "x" * 10_000]))

    through_proxy(ok, visit, max_bytes=25_000)
    assert [json.loads(r.body_file.read_text())[0] for r in list_requests()] == [4, 3]
