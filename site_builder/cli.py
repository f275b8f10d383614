"""The `loop-site` command."""

import gc
import io
import json
import signal
import sys
from collections.abc import Iterator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from loop.cli.builder import APP_SETTINGS, ERROR, AsJson, Call, Program, as_command, version_option
from loop.errors import LoopError
from loop.options import Option
from site_builder import build
from site_builder.options import DEFAULT_CONFIG, BuiltSite

app = typer.Typer(cls=Program, no_args_is_help=True, **APP_SETTINGS)


@app.callback()
def _before_any_command(_: Annotated[bool, version_option("loop-site")] = False) -> None:
    """Publish run logs and eval runs as pages that need no server."""


def _build(call: Call[BuiltSite], as_json: AsJson = False) -> None:
    site = call()
    if as_json:
        print(json.dumps(site.to_dict(), indent=2))
    else:
        removals = [f"Removed {path}, which this build does not make." for path in site.removed]
        _show(site, [*map(str, site.pages), *removals, *_about_showcase(site)])
    if site.errors:
        raise typer.Exit(ERROR)


def _serve(
    call: Call[BuiltSite],
    port: Annotated[int, Option("0 takes any free port.", min=0, max=65535)] = 8000,
) -> None:
    """Preview the site on this machine, and reload it as logs grow. It publishes nothing."""
    from site_builder.serve import preview
    from site_builder.settings import site_settings

    # Ended in either way, the preview removes its pages.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    config = Path(call.keywords.get("config", DEFAULT_CONFIG))
    builds = preview(partial(site_settings, **call.keywords), config, port)
    with closing(builds), suppress(KeyboardInterrupt):
        for address, outcome in builds:
            if isinstance(outcome, BuiltSite):
                _show(outcome, [])
            else:
                _warn(f"error: {outcome}")
            print(f"Serving {address} (Ctrl-C stops it)", flush=True)


app.command("build")(as_command(build, _build))
app.command("serve", help=_serve.__doc__)(as_command(build, _serve))


def _show(site: BuiltSite, opening: list[str]) -> None:
    for line in (*opening, *_what_is_shown(site)):
        print(_plain(line))
    for kind, messages in (("warning", site.warnings), ("error", site.errors)):
        for message in messages:
            _warn(f"{kind}: {message}")


def _about_showcase(site: BuiltSite) -> Iterator[str]:
    from site_builder.pages.page import SHOWCASE

    page = next((page for page in site.pages if page.stem == SHOWCASE), None)
    if page and site.featured not in (SHOWCASE, None):
        yield f"Your run {site.featured} is featured. The showcase, on a language model, is {page}."


def _what_is_shown(site: BuiltSite) -> Iterator[str]:
    from loop.text import count, listing

    def pages(level: str, is_private: bool) -> str:
        names = [name for name, shown in site.privacy.items() if shown == level]
        return listing([name for name in names if (name in site.private_tasks) == is_private])

    if site.published_rows:
        yield f"The site holds the text of {count(site.published_rows, 'row')}."
    if names := pages("public", is_private=True):
        yield f"Private, and shown whole in this build because of --rows: {names}."
    if names := pages("no-prompts", is_private=True):
        yield f"Private, so only scores, counts and labels are shown: {names}."
        yield "--no-rows adds masked prompts and rationales, and --rows shows everything."
    if names := pages("no-rows", is_private=True):
        yield f"Private, and shown with masked prompts and no rows: {names}."
    if names := pages("no-rows", is_private=False) or pages("no-prompts", is_private=False):
        yield f"Public, but shown without rows until you pass --rows: {names}."
    # The first is always there: the names of tasks and labels.
    if site.unvouched[1:]:
        yield "Review these before you publish:"
        yield from (f"  - {doubt}" for doubt in site.unvouched)


def _plain(text: str) -> str:
    """Replace control characters, so that a log's text cannot steer the terminal."""
    return "".join(c if c.isprintable() or c == "\n" else "\ufffd" for c in text)


def _warn(text: str) -> None:
    print(_plain(text), file=sys.stderr)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    # A large build makes millions of objects and few cycles, so it is slow to look for them often.
    gc.set_threshold(200_000)
    try:
        app(prog_name="loop-site")
    except (LoopError, OSError) as error:
        _warn(f"error: {error}")
        sys.exit(1)
