"""Serves a preview on loopback, built outside the published folder, whose pages reload."""

import hashlib
import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from itertools import takewhile
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple

from watchfiles import watch

from loop.errors import LoopError
from loop.events import Callbacks
from loop.outputs import scratch_folder
from site_builder import BuiltSite
from site_builder.building import build_site
from site_builder.pages.rendering import with_live_reload
from site_builder.settings import SiteSettings

HOST = "127.0.0.1"
_WATCHING: dict[str, Any] = {"recursive": False, "yield_on_timeout": True, "rust_timeout": 200}


class PreviewBuild(NamedTuple):
    address: str
    outcome: BuiltSite | LoopError | OSError


def preview(
    settings: Callable[[], SiteSettings], config: Path, port: int
) -> Generator[PreviewBuild, None, None]:
    """Build and yield at once, and again after each change. `settings` reads `config` anew."""
    current = settings()

    def inputs() -> list[Path]:
        paths = [config, *current.sources, current.featured, current.writeup, current.css]
        return [path for path in paths if path]

    with scratch_folder(Path(tempfile.gettempdir())) as folder:
        folder.chmod(0o700)
        with serving(folder / "site", port) as address:
            for _ in _changes(inputs):
                try:
                    current = settings()
                    outcome = build_site(replace(current, out=folder / "site"), Callbacks())
                except (LoopError, OSError) as error:
                    yield PreviewBuild(address, error)
                else:
                    yield PreviewBuild(address, outcome)


class _PreviewHandler(SimpleHTTPRequestHandler):
    def send_head(self) -> Any:
        # Another site can point its own name at loopback, and must not get to read rows that way.
        if self.headers.get("Host", HOST).partition(":")[0].lower() not in (HOST, "localhost"):
            self.send_error(403, "The preview answers only to localhost")
            return None
        path = Path(self.translate_path(self.path))
        path = path / "index.html" if path.is_dir() else path
        if path.suffix != ".html" or not path.is_file():
            return super().send_head()
        page = path.read_bytes()
        version = hashlib.sha256(page).hexdigest()
        page = with_live_reload(page, version)
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.send_header("Content-Length", str(len(page)))
        self.send_header("ETag", f'"{version}"')
        self.end_headers()
        return BytesIO(page)

    def end_headers(self) -> None:
        self.send_header("Cache-Control", "no-store")
        super().end_headers()

    def log_message(self, format: str, *args: Any) -> None:
        pass


@contextmanager
def serving(folder: Path, port: int) -> Iterator[str]:
    """Serve a folder, and give its address. Port 0 takes any free port."""
    try:
        server = ThreadingHTTPServer((HOST, port), partial(_PreviewHandler, directory=folder))
    except OSError as error:
        raise LoopError(f"cannot listen on port {port}: {error.strerror}; try --port") from None
    with server:
        Thread(target=partial(server.serve_forever, 0.1), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}/"
        finally:
            server.shutdown()


def _changes(paths: Callable[[], Sequence[Path]]) -> Iterator[None]:
    """Yield at once, and then whenever one of these files or folders appears, changes or goes."""

    def matters(_: object, name: str) -> bool:
        wanted = (path.resolve() for path in paths())
        return any(Path(name).is_relative_to(path) or path.is_relative_to(name) for path in wanted)

    def folders() -> set[Path]:
        nearest = {next(filter(Path.is_dir, [p, *p.parents])) for p in map(Path.resolve, paths())}
        # An eval run is a folder of files, inside a source.
        inner = {x for path in paths() if path.is_dir() for x in path.resolve().iterdir()}
        return nearest | set(filter(Path.is_dir, inner))

    while watched := folders():
        events = watch(*watched, watch_filter=matters, **_WATCHING)
        # The first answer, even an empty one, shows that nothing can be missed from here on.
        next(events)
        yield
        yield from (None for found in takewhile(lambda _: folders() == watched, events) if found)
