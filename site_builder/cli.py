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

from loop.errors import LoopError
from site_builder import api
from site_builder.settings import DEFAULT_CONFIG, BuiltSite

app = typer.Typer(
    help="Publish run logs and eval runs as pages that need no server.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)

Sources = Annotated[
    list[Path] | None,
    typer.Argument(
        metavar="[LOG|DIR]...",
        help="Run logs, eval run folders, or folders of them. Default: runs",
        show_default=False,
    ),
]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The published folder. Default: public")
]
Featured = Annotated[
    Path | None,
    typer.Option(metavar="LOG", help="The run to feature. Default: your newest finished one."),
]
NoRows = Annotated[
    bool | None,
    typer.Option(
        "--no-rows/--rows",
        help="A private task's page has only scores, counts and labels. --no-rows shows masked "
        "prompts and rationales, and no rows, for every task. --rows shows everything, for this "
        "build only.",
    ),
]
NoPrompts = Annotated[
    bool | None,
    typer.Option(
        "--no-prompts/--prompts",
        help="Show only scores, counts and labels, for public tasks too.",
    ),
]
PlotlyJs = Annotated[Path | None, typer.Option(metavar="FILE", help="Another plotly.js bundle.")]
Title = Annotated[str | None, typer.Option(help="The site's title.")]
Writeup = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE|DIR",
        help="Markdown for the featured run, or a folder with NAME.md for each page.",
    ),
]
BaseUrl = Annotated[
    str | None,
    typer.Option(metavar="URL", help="The site's public URL, so that links to it get previews."),
]
Css = Annotated[Path | None, typer.Option(metavar="FILE", help="Your own colours and fonts.")]
Home = Annotated[str | None, typer.Option(metavar="URL", help="Where the site's title links to.")]
Config = Annotated[
    Path | None, typer.Option(metavar="FILE", help="The site's settings. Default: site.toml")
]


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"loop-site {version('loop-replay')}")
        raise typer.Exit


@app.callback()
def _options(
    _: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


@app.command()
def build(
    sources: Sources = None,
    out: Out = None,
    featured: Featured = None,
    no_rows: NoRows = None,
    no_prompts: NoPrompts = None,
    plotly_js: PlotlyJs = None,
    title: Title = None,
    writeup: Writeup = None,
    base_url: BaseUrl = None,
    css: Css = None,
    home: Home = None,
    config: Config = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False,
) -> None:
    """Build a page for each run, the featured page and an index."""
    site = api.build(
        sources or (),
        out=out,
        featured=featured,
        no_rows=no_rows,
        no_prompts=no_prompts,
        plotly_js=plotly_js,
        title=title,
        writeup=writeup,
        base_url=base_url,
        css=css,
        home=home,
        config=config,
    )
    if as_json:
        print(json.dumps(site.to_dict(), indent=2))
    else:
        removals = [f"Removed {path}, which this build does not make." for path in site.removed]
        _show(site, [*map(str, site.pages), *removals, *_about_showcase(site)])
    if site.errors:
        raise typer.Exit(1)


@app.command()
def serve(
    sources: Sources = None,
    out: Out = None,
    featured: Featured = None,
    no_rows: NoRows = None,
    no_prompts: NoPrompts = None,
    plotly_js: PlotlyJs = None,
    title: Title = None,
    writeup: Writeup = None,
    base_url: BaseUrl = None,
    css: Css = None,
    home: Home = None,
    config: Config = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
) -> None:
    """Preview the site on this machine, and reload it as logs grow. It publishes nothing."""
    from site_builder.config import site_settings
    from site_builder.serve import preview

    given = {
        "sources": sources or None,
        "out": out,
        "featured": featured,
        "no_rows": no_rows,
        "no_prompts": no_prompts,
        "plotly_js": plotly_js,
        "title": title,
        "writeup": writeup,
        "base_url": base_url,
        "css": css,
        "home": home,
    }
    # Ended in either way, the preview removes its pages.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    builds = preview(partial(site_settings, config, given), config or DEFAULT_CONFIG, port)
    with closing(builds), suppress(KeyboardInterrupt):
        for address, outcome in builds:
            if isinstance(outcome, BuiltSite):
                _show(outcome, [])
            else:
                _warn(f"error: {outcome}")
            print(f"Serving {address} (Ctrl-C stops it)", flush=True)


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
