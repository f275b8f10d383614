"""The `loop-site` command."""

import io
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from loop.errors import LoopError
from site_builder.options import Options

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
    typer.Option(metavar="LOG", help="The run to feature. Default: the newest finished one."),
]
NoRows = Annotated[
    bool, typer.Option("--no-rows", help="Leave out rows' text and the log, for private data.")
]
PlotlyJs = Annotated[
    Path | None,
    typer.Option(metavar="FILE", help="Another plotly.js bundle, such as a smaller one."),
]
Title = Annotated[str | None, typer.Option(help="The site's title.")]
Writeup = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Markdown, in place of the standard write-up.")
]


@app.command()
def build(
    sources: Sources = None,
    out: Out = Options.out,
    featured: Featured = None,
    no_rows: NoRows = False,
    plotly_js: PlotlyJs = None,
    title: Title = None,
    writeup: Writeup = None,
) -> None:
    """Build a page for each run, the featured page and an index."""
    options = Options(
        tuple(sources or _default(featured)), out, featured, no_rows, plotly_js, title
    )
    if not _build(options, writeup):
        raise typer.Exit(1)


@app.command()
def serve(
    sources: Sources = None,
    out: Out = Options.out,
    featured: Featured = None,
    no_rows: NoRows = False,
    plotly_js: PlotlyJs = None,
    title: Title = None,
    writeup: Writeup = None,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 8000,
) -> None:
    """Preview the site on this machine, and rebuild it when a log grows."""
    from site_builder.serve import changes, serving

    options = Options(tuple(sources or Options.sources), out, featured, no_rows, plotly_js, title)
    with serving(out, port) as address, suppress(KeyboardInterrupt):
        for _ in changes([*options.sources, *filter(None, [featured, writeup])]):
            try:
                _build(options, writeup)
            except (LoopError, OSError) as error:
                _warn(f"error: {error}")
            print(f"Serving {address} (Ctrl-C stops it)", flush=True)


def _default(featured: Path | None) -> tuple[Path, ...]:
    return tuple(path for path in Options.sources if path.exists() or not featured)


def _build(options: Options, writeup: Path | None) -> bool:
    from loop.analysis.wording import count
    from site_builder.building import build_site

    outcome = build_site(replace(options, writeup=_read_text(writeup) if writeup else None))
    for page in outcome.pages:
        print(_plain(str(page)))
    if options.no_rows:
        print("Published no rows. Prompts and rationales are shown, so read them first.")
    elif outcome.published_rows:
        rows = count(outcome.published_rows, "row")
        print(f"Published the text of {rows}. For private data, use --no-rows.")
    else:
        print("Published 0 rows: the logs hold none.")
    for kind, messages in (("warning", outcome.warnings), ("error", outcome.errors)):
        for message in messages:
            _warn(f"{kind}: {message}")
    return not outcome.errors


def _read_text(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        raise LoopError(f"{path} is not UTF-8; save it as UTF-8") from None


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
