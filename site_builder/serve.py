"""A preview server on loopback, and a watch for sources that change."""

import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from threading import Thread
from typing import Any

from loop.errors import LoopError
from site_builder.sources import find_sources

HOST = "127.0.0.1"
_POLL_SECONDS = 0.5


class _Handler(SimpleHTTPRequestHandler):
    def send_head(self) -> Any:
        # Another site can point its own name at loopback, and must not get to read rows that way.
        if self.headers.get("Host", HOST).partition(":")[0].lower() not in (HOST, "localhost"):
            self.send_error(403, "The preview answers only to localhost")
            return None
        return super().send_head()

    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def serving(folder: Path, port: int) -> Iterator[str]:
    """Gives the address. Port 0 takes any free one."""
    try:
        server = ThreadingHTTPServer((HOST, port), partial(_Handler, directory=folder))
    except OSError as error:
        raise LoopError(f"cannot listen on port {port}: {error.strerror}; try --port") from None
    with server:
        Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}/"
        finally:
            server.shutdown()


def changes(sources: Sequence[Path], writeup: Path | None) -> Iterator[None]:
    """Yields at once, and then whenever a source or a write-up appears, changes or goes."""
    seen = None
    while True:
        if (state := _state(sources, writeup)) != seen:
            seen = state
            yield
        time.sleep(_POLL_SECONDS)


def _state(sources: Sequence[Path], writeup: Path | None) -> list[tuple[Path, int, int]]:
    try:
        writeups = [writeup, *sorted(writeup.glob("*.md"))] if writeup else []
        paths = [*find_sources(sources).values(), *writeups]
        found = [(path, path.stat()) for path in paths if path.exists()]
    except OSError:
        return []
    return [(path, status.st_size, status.st_mtime_ns) for path, status in found]
