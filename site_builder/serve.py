"""A preview server on loopback, and a watch for sources that change."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from itertools import takewhile
from pathlib import Path
from threading import Thread
from typing import Any

from watchfiles import watch

from loop.errors import LoopError

HOST = "127.0.0.1"
_WATCHING: dict[str, Any] = {"recursive": False, "yield_on_timeout": True, "rust_timeout": 200}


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


def changes(paths: Sequence[Path]) -> Iterator[None]:
    """Yields at once, and then whenever one of these files or folders appears, changes or goes."""
    wanted = [path.resolve() for path in paths]

    def matters(_: object, name: str) -> bool:
        return any(Path(name).is_relative_to(path) or path.is_relative_to(name) for path in wanted)

    def folders() -> set[Path]:
        return {next(filter(Path.is_dir, [path, *path.parents])) for path in wanted}

    while watched := folders():
        events = watch(*watched, watch_filter=matters, **_WATCHING)
        # The first answer, even an empty one, shows that nothing can be missed from here on.
        next(events)
        yield
        yield from (None for found in takewhile(lambda _: folders() == watched, events) if found)
