"""These are the options of a build, and its result.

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
    """The pages that a build made, how much they show, and what went wrong."""

    pages: list[Path]
    """The featured page comes first, then the index, then a page for each source."""
    featured: str | None
    """This is the name of the featured run."""
    removed: list[Path]
    """These files of an earlier build were removed, as this build does not make them."""
    no_rows: bool
    """No page shows rows."""
    no_prompts: bool
    """No page shows prompts."""
    privacy: dict[str, str]
    """Each page's name maps to its level: `public`, `no-rows` or `no-prompts`."""
    private_tasks: list[str]
    """These pages are of tasks that do not say that they are public."""
    published_rows: int
    """A reader can get the text of this many rows from the site."""
    unvouched: list[str]
    """These parts of private pages need review, as the build cannot tell that they are harmless."""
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
