"""Serves a preview on loopback, built outside the published folder, whose pages reload."""

import tempfile
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from io import BytesIO
from pathlib import Path
from threading import Thread
from typing import Any, NamedTuple

from watchfiles import watch

from loop.errors import LoopError
from loop.events import Callbacks
from loop.outputs import scratch_folder
from site_builder.building import build_site
from site_builder.options import DEFAULT_SOURCE, BuiltSite
from site_builder.pages.rendering import preview_page
from site_builder.settings import SiteSettings
from site_builder.sources import INDEX
from site_builder.theme import FONT_TYPES, IMAGE_TYPES

HOST = "127.0.0.1"
_WATCHING: dict[str, Any] = {"recursive": False, "yield_on_timeout": True, "rust_timeout": 200}
# A file beside an input may be its write-up, a later check, or an image or a font that it names.
_COMPANIONS = {".jsonl", ".md", *IMAGE_TYPES, *FONT_TYPES}


class PreviewBuild(NamedTuple):
    address: str
    outcome: BuiltSite | LoopError | OSError


def preview(
    settings: Callable[[], SiteSettings], config: Path, port: int
) -> Generator[PreviewBuild, None, None]:
    """Build and yield at once, and again after each change. `settings` reads `config` anew."""
    current = settings()
    errors: list[str] = []

    def inputs() -> list[Path]:
        paths = [config, *(current.sources or [DEFAULT_SOURCE])]
        return [*paths, *filter(None, [current.featured, current.writeup, current.css])]

    with scratch_folder(Path(tempfile.gettempdir())) as folder:
        folder.chmod(0o700)
        with serving(folder / "site", port, errors) as address:
            for _ in _changes(inputs):
                outcome: BuiltSite | LoopError | OSError
                try:
                    current = settings()
                    outcome = build_site(replace(current, out=folder / "site"), Callbacks())
                    errors[:] = outcome.errors
                except (LoopError, OSError) as error:
                    outcome, errors[:] = error, [str(error)]
                yield PreviewBuild(address, outcome)


class _PreviewHandler(SimpleHTTPRequestHandler):
    def __init__(self, *args: Any, errors: Sequence[str], **kwargs: Any) -> None:
        self._errors = errors
        super().__init__(*args, **kwargs)

    def send_head(self) -> Any:
        # Another site can point its own name at loopback, and must not get to read rows that way.
        if self.headers.get("Host", HOST).partition(":")[0].lower() not in (HOST, "localhost"):
            self.send_error(403, "The preview answers only to localhost")
            return None
        name = self.translate_path(self.path)
        path = Path(name, INDEX) if name.endswith("/") else Path(name)
        if path.suffix != ".html":
            return super().send_head()
        built = path.read_bytes() if path.is_file() else None
        page, version = preview_page(built, self._errors)
        self.send_response(200 if built or self._errors else 404)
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
def serving(folder: Path, port: int, errors: Sequence[str] = ()) -> Iterator[str]:
    """Serve a folder with these errors on its pages, and give its address. Port 0 is any port."""
    handler = partial(_PreviewHandler, directory=folder, errors=errors)
    try:
        server = ThreadingHTTPServer((HOST, port), handler)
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
        changed = Path(name)
        return any(
            changed.is_relative_to(path)
            or path.is_relative_to(changed)
            or (changed.parent == path.parent and changed.suffix in _COMPANIONS and path.is_file())
            for given in paths()
            for path in (given.resolve(), given.parent.resolve() / given.name)
        )

    def folders() -> set[Path]:
        resolved = [path.resolve() for given in paths() for path in (given, given.parent)]
        nearest = {next(filter(Path.is_dir, [path, *path.parents])) for path in resolved}
        # An eval run is a folder of files, inside a source.
        inner = {x for path in paths() if path.is_dir() for x in path.resolve().iterdir()}
        return nearest | set(filter(Path.is_dir, inner))

    # The watch starts anew each time, since a folder may have been replaced by one of its name.
    while watched := folders():
        events = watch(*watched, watch_filter=matters, **_WATCHING)
        with suppress(FileNotFoundError), closing(events):
            # The first answer, even an empty one, shows that nothing can be missed from here on.
            next(events)
            yield
            next(found for found in events if found or folders() != watched)
