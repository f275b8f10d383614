"""The delay that the request logger adds, and whether it holds 100 unbuffered streams at once."""

import asyncio
import os
import socket
import sys
import tempfile
import time
from statistics import median

import aiohttp
from aiohttp import web

from loop.request_log.commands import configure, start, stop

TARGET_MS = 5
STREAMS = 100
_REQUESTS = 500
_BODY = b"x" * 20_000
_PATIENCE_SECONDS = 10


async def added_ms(session: aiohttp.ClientSession, direct: str, logged: str) -> float:
    times: dict[str, list[float]] = {direct: [], logged: []}
    for _ in range(_REQUESTS):
        for base, taken in times.items():
            started = time.perf_counter()
            async with session.post(f"{base}/answer", data=_BODY, raise_for_status=True) as reply:
                await reply.read()
            taken.append((time.perf_counter() - started) * 1000)
    return median(times[logged]) - median(times[direct])


async def streams_held(session: aiohttp.ClientSession, logged: str) -> int:
    """The provider never ends a stream, so each first line shows one that is open."""

    async def first_line() -> aiohttp.ClientResponse:
        reply = await session.post(f"{logged}/stream", data=_BODY, raise_for_status=True)
        await reply.content.readline()
        return reply

    opening = [asyncio.create_task(first_line()) for _ in range(STREAMS)]
    opened, _ = await asyncio.wait(opening, timeout=_PATIENCE_SECONDS)
    for stream in opened:
        stream.result().close()
    return len(opened)


async def provider(request: web.BaseRequest) -> web.StreamResponse:
    await request.read()
    if request.path == "/answer":
        return web.json_response({"label": "billing"})
    response = web.StreamResponse()
    await response.prepare(request)
    await response.write(b"data: first\n\n")
    await asyncio.Event().wait()
    return response


async def measure(folder: str) -> tuple[float, int]:
    runner = web.ServerRunner(web.Server(provider, handler_cancellation=True))
    await runner.setup()
    await web.TCPSite(runner, "127.0.0.1", 0).start()
    direct = f"http://127.0.0.1:{runner.addresses[0][1]}"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    configure(
        adapters=["generic:openai"], save_dir=folder, bind_port=port, upstreams={"openai": direct}
    )
    logged = f"{start().origin}/openai/generic"
    try:
        async with aiohttp.ClientSession() as session:
            return await added_ms(session, direct, logged), await streams_held(session, logged)
    finally:
        stop()
        await runner.cleanup()


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["APASTRA_CONFIG_DIR"] = f"{scratch}/config"
        added, held = asyncio.run(measure(f"{scratch}/requests"))
    print(f"Added to a 20 kB request, at the median: {added:.2f} ms (target: under {TARGET_MS})")
    print(f"Streams open at once: {held} (target: {STREAMS})")
    return 0 if added < TARGET_MS and held == STREAMS else 1


if __name__ == "__main__":
    sys.exit(main())
