"""What a build may be asked for, and what it answers.

This module loads no library, since Jinja, pydantic and NumPy would slow every `--help`.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from loop.options import AnyPath, Argument, Option
from loop.results import Result

DEFAULT_SOURCE, DEFAULT_OUT, DEFAULT_CONFIG = Path("runs"), Path("public"), Path("site.toml")

Sources = Annotated[
    AnyPath | Iterable[AnyPath],
    Argument("Run logs, eval run folders, or folders of them. Default: runs", "[LOG|DIR]..."),
]
_NO_ROWS = Option(
    "A private task's page has only scores, counts and labels. --no-rows shows masked prompts and "
    "rationales, and no rows, for every task. --rows shows everything, for this build only.",
    flag="--no-rows/--rows",
)
_NO_PROMPTS = Option(
    "Show only scores, counts and labels, for public tasks too.", flag="--no-prompts/--prompts"
)


@dataclass(frozen=True)
class BuiltSite(Result):
    pages: list[Path]
    """The featured page, the index, then a page for each source."""
    featured: str | None
    """The name of the featured run."""
    removed: list[Path]
    """Files of an earlier build whose sources were not given this time."""
    no_rows: bool
    """No page shows rows."""
    no_prompts: bool
    """No page shows prompts."""
    privacy: dict[str, str]
    """By page name: `public`, `no-rows` or `no-prompts`."""
    private_tasks: list[str]
    """The names of the pages whose task does not say that it is public."""
    published_rows: int
    """Rows whose text a reader can get from the site."""
    unvouched: list[str]
    """What needs review: it is on a private page, and the build cannot tell it to be harmless."""
    warnings: list[str]
    errors: list[str]


@dataclass(frozen=True, kw_only=True)
class SiteOptions:
    """The keywords of `build`, which are also its flags and the keys of site.toml."""

    out: Annotated[AnyPath | None, Option("The published folder. Default: public", "DIR")] = None
    featured: Annotated[
        AnyPath | None, Option("The run to feature. Default: your newest finished one.", "LOG")
    ] = None
    no_rows: Annotated[bool | None, _NO_ROWS] = None
    no_prompts: Annotated[bool | None, _NO_PROMPTS] = None
    plotly_js: Annotated[AnyPath | None, Option("Another plotly.js bundle.", "FILE")] = None
    title: Annotated[str | None, Option("The site's title.")] = None
    writeup: Annotated[
        AnyPath | None,
        Option(
            "Markdown for the featured run, or a folder with NAME.md for each page.", "FILE|DIR"
        ),
    ] = None
    base_url: Annotated[
        str | None, Option("The site's public URL, so that links to it get previews.", "URL")
    ] = None
    css: Annotated[AnyPath | None, Option("Your own colours and fonts.", "FILE")] = None
    home: Annotated[str | None, Option("Where the site's title links to.", "URL")] = None
    config: Annotated[AnyPath | None, Option("The site's settings. Default: site.toml", "FILE")] = (
        None
    )
