"""The `loop-site` command."""

import io
import json
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated

import typer

from loop.errors import LoopError
from site_builder import api
from site_builder.settings import DEFAULT_OUT, DEFAULT_SOURCE, BuiltSite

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
Out = Annotated[Path, typer.Option(metavar="DIR", help="Where the site goes.")]
Featured = Annotated[
    Path | None,
    typer.Option(metavar="LOG", help="The run to feature. Default: your newest finished one."),
]
NoRows = Annotated[
    bool | None,
    typer.Option(
        "--no-rows/--rows",
        help="Leave out rows' text and the log, for private data. Later builds keep the choice.",
    ),
]
NoPrompts = Annotated[
    bool | None,
    typer.Option(
        "--no-prompts/--prompts",
        help="Leave out prompts and rationales as well. Later builds keep the choice.",
    ),
]
PlotlyJs = Annotated[Path | None, typer.Option(metavar="FILE", help="Another plotly.js bundle.")]
Title = Annotated[str | None, typer.Option(help="The site's title.")]
Writeup = Annotated[
    Path | None,
    typer.Option(
        metavar="FILE|DIR",
        help="Markdown for the featured run, or a folder with NAME.md for each run.",
    ),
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
    out: Out = DEFAULT_OUT,
    featured: Featured = None,
    no_rows: NoRows = None,
    no_prompts: NoPrompts = None,
    plotly_js: PlotlyJs = None,
    title: Title = None,
    writeup: Writeup = None,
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
    )
    if as_json:
        print(json.dumps(site.to_dict(), indent=2))
    else:
        _show(site)
    if site.errors:
        raise typer.Exit(1)


@app.command()
def serve(
    sources: Sources = None,
    out: Out = DEFAULT_OUT,
    featured: Featured = None,
    no_rows: NoRows = None,
    no_prompts: NoPrompts = None,
    plotly_js: PlotlyJs = None,
    title: Title = None,
    writeup: Writeup = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
) -> None:
    """Preview the site on this machine, and rebuild it when a log grows."""
    from site_builder.serve import changes, serving

    sources = sources or [DEFAULT_SOURCE]
    rebuild = partial(
        api.build,
        sources,
        out=out,
        featured=featured,
        no_rows=no_rows,
        no_prompts=no_prompts,
        plotly_js=plotly_js,
        title=title,
        writeup=writeup,
    )
    with serving(out, port) as address, suppress(KeyboardInterrupt):
        for _ in changes([*sources, *filter(None, [featured, writeup])]):
            try:
                _show(rebuild())
            except (LoopError, OSError) as error:
                _warn(f"error: {error}")
            print(f"Serving {address} (Ctrl-C stops it)", flush=True)


def _show(site: BuiltSite) -> None:
    removals = [f"Removed {path}, which this build does not make." for path in site.removed]
    for line in (*map(str, site.pages), *removals, *_what_was_published(site)):
        print(_plain(line))
    for kind, messages in (("warning", site.warnings), ("error", site.errors)):
        for message in messages:
            _warn(f"{kind}: {message}")


def _what_was_published(site: BuiltSite) -> list[str]:
    from loop.present.numbers import count

    if site.no_rows:
        left_out = "no rows and no prompts" if site.no_prompts else "no rows"
        return [
            f"Published {left_out}. Later builds stay private too, until you pass --rows.",
            "Read these before you publish, as the build cannot vouch for them:",
            *(f"  - {doubt}" for doubt in site.unvouched),
        ]
    if site.published_rows:
        rows = count(site.published_rows, "row")
        return [f"Published the text of {rows}. For private data, use --no-rows."]
    return ["Published 0 rows: the logs hold none."]


def _plain(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else "\ufffd" for c in text)


def _warn(text: str) -> None:
    print(_plain(text), file=sys.stderr)


def main() -> None:
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace", line_buffering=True)
    try:
        app(prog_name="loop-site")
    except (LoopError, OSError) as error:
        _warn(f"error: {error}")
        sys.exit(1)
