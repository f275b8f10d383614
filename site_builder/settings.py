"""Reads a site's settings from site.toml, and lets the options that were given override them."""

import dataclasses
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches
from os import PathLike
from pathlib import Path
from typing import Annotated, Any, Literal, get_args
from urllib.parse import urlsplit

import tomli
from pydantic import BeforeValidator, ValidationError, create_model

from loop.errors import LoopError, explain
from site_builder.options import DEFAULT_CONFIG, DEFAULT_OUT, DEFAULT_SOURCE, SiteOptions, Sources
from site_builder.privacy import PrivacyPolicy
from site_builder.publishing import remembered_privacy
from site_builder.theme import read_small_text

# Each key of site.toml maps to the types that `build` takes for it.
_OPTIONS = {
    x.name: get_args(get_args(x.type)[0])
    for x in dataclasses.fields(SiteOptions)
    if x.name != "config"
}
_PATH_KEYS = [name for name, types in _OPTIONS.items() if PathLike[str] in types]
# A switch is never false there: that would be `--rows`, which holds for one build only.
_FIELDS: dict[str, Any] = {
    name: ((Literal[True] if bool in types else str) | None, None)
    for name, types in _OPTIONS.items()
}
_Sources = Annotated[list[str], BeforeValidator(lambda x: [x] if isinstance(x, str) else x)]
_SiteFile = create_model("SiteFile", sources=(_Sources, []), **_FIELDS)


@dataclass(frozen=True)
class SiteSettings:
    sources: tuple[Path, ...]
    out: Path
    featured: Path | None
    privacy: PrivacyPolicy
    title: str | None
    writeup: Path | None
    """This is a Markdown file for the featured run, or a folder with one for each page."""
    base_url: str | None
    """The site will stand at this address, which ends with a slash."""
    css: Path | None
    home: str | None
    """The site's title links to this address."""
    plotly_js: Path | None


def site_settings(sources: Sources = (), **options: Any) -> SiteSettings:
    """Put the arguments of `build` over site.toml. An argument that is `None` was not given."""
    listed = [sources] if isinstance(sources, str | PathLike) else list(sources)
    given: dict[str, Any] = vars(SiteOptions(**options)) | {"sources": listed or None}
    config = given["config"]
    path = Path(config or DEFAULT_CONFIG)
    saved = _read(path) if config or path.exists() else {}
    chosen = saved | {key: value for key, value in given.items() if value is not None}
    paths = {key: Path(chosen[key]) if chosen.get(key) else None for key in _PATH_KEYS}
    out, privacy = intended_site(options)
    sources = tuple(map(Path, chosen.get("sources", ())))
    if not sources and (DEFAULT_SOURCE.exists() or not paths["featured"]):
        sources = (DEFAULT_SOURCE,)
    return SiteSettings(
        sources=sources,
        out=out,
        featured=paths["featured"],
        privacy=privacy,
        title=chosen.get("title"),
        writeup=paths["writeup"],
        base_url=_base_url(chosen["base_url"]) if chosen.get("base_url") else None,
        css=paths["css"],
        home=_home(chosen["home"]) if chosen.get("home") else None,
        plotly_js=paths["plotly_js"],
    )


def intended_site(options: Mapping[str, Any]) -> tuple[Path, PrivacyPolicy]:
    """Return the published folder and its privacy, also when another setting is wrong."""
    path = Path(options.get("config") or DEFAULT_CONFIG)
    saved: dict[str, Any] = {}
    with suppress(LoopError):
        # The keys are flat, so a line that is no TOML does not hide the others.
        for line in read_small_text(path, "a site's settings").split("\n"):
            with suppress(ValueError, RecursionError):
                saved |= tomli.loads(line)
    saved_out = path.parent / str(saved["out"]) if saved.get("out") else DEFAULT_OUT
    out = Path(options.get("out") or saved_out)
    no_rows, no_prompts = options.get("no_rows"), options.get("no_prompts")
    if no_rows is not False:
        no_rows = no_rows or saved.get("no_rows") is True or None
        if no_prompts is None and saved.get("no_prompts"):
            no_prompts = True
    remembered = remembered_privacy(out)
    return out, PrivacyPolicy.chosen(remembered, no_rows=no_rows, no_prompts=no_prompts)


def _read(path: Path) -> dict[str, Any]:
    """Read a site.toml, whose paths are relative to its own folder."""
    try:
        fields = tomli.loads(read_small_text(path, "a site's settings"))
        for key, value in fields.items():
            _check_key(key, value)
        fields = {key: value for key, value in fields.items() if value is not False}
        saved = _SiteFile.model_validate(fields).model_dump(exclude_none=True)
    except (ValueError, RecursionError) as error:
        cause = explain(error) if isinstance(error, ValidationError) else error
        raise LoopError(f"{path}: {cause}") from None
    paths = {key: path.parent / saved[key] for key in _PATH_KEYS if saved.get(key)}
    return saved | paths | {"sources": [path.parent / source for source in saved["sources"]]}


def _check_key(key: str, value: object) -> None:
    if key in ("rows", "public"):
        raise ValueError(
            f"{key}: a site cannot make rows public for good. Set `public = true` under [data] "
            "in the task's task.toml, or pass --rows for one build"
        )
    if key not in _SiteFile.model_fields:
        close = get_close_matches(key, _SiteFile.model_fields, n=1)
        keys = ", ".join(_SiteFile.model_fields)
        hint = f"did you mean {close[0]}?" if close else f"the keys are {keys}"
        raise ValueError(f"{key}: unknown key; {hint}")
    if value is False and not key.startswith("no_"):
        raise ValueError(f"{key}: give a text, or leave the key out")


def _base_url(url: str) -> str:
    if _scheme(url) not in ("http", "https") or set(url) & set("?#@ ") or not urlsplit(url).netloc:
        raise LoopError(
            "the base URL is the address of the site's folder, such as "
            "https://example.com/replay/, with no query, fragment, space or password"
        )
    return url.rstrip("/") + "/"


def _home(url: str) -> str:
    if _scheme(url) not in ("http", "https") and not url.startswith("/"):
        raise LoopError(f"the home link must start with https://, http:// or /, not {url!r}")
    return url


def _scheme(url: str) -> str | None:
    try:
        return urlsplit(url).scheme
    except ValueError:
        return None
