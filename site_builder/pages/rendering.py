"""Fills templates, and seals each page with a policy that allows only its own scripts."""

import base64
import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path
from typing import Any

from jinja2 import Environment, FunctionLoader, StrictUndefined
from markupsafe import Markup

from loop.analysis import wording
from loop.errors import LoopError
from loop.folders import bundled_folder
from site_builder.pages.run.payloads import pack

# Runs before the first paint, so that the page never shows a layout it is about to replace.
_FIRST_SCRIPT = 'document.documentElement.className="js"'


@dataclass(frozen=True)
class PlotlyBundle:
    blob: str
    digest: str


@cache
def asset(name: str) -> str:
    return (bundled_folder("site_builder", "templates") / name).read_text(encoding="utf-8")


def plotly_bundle(path: Path | None) -> PlotlyBundle:
    source = path or files("plotly").joinpath("package_data", "plotly.min.js")
    try:
        script = source.read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise LoopError(f"cannot read the Plotly bundle {source}: {error}") from None
    if "Plotly" not in script:
        raise LoopError(f"{source} is not a plotly.js bundle")
    return PlotlyBundle(pack(script.encode()), _digest(script))


def render_page(
    template: str, scripts: Sequence[str] = (), plotly: PlotlyBundle | None = None, **context: Any
) -> bytes:
    script = "\n".join(asset(f"scripts/{name}.js") for name in scripts)
    digests = [_digest(_FIRST_SCRIPT), _digest(script), *([plotly.digest] if plotly else [])]
    policy = (
        f"default-src 'none'; script-src {' '.join(digests)}; style-src 'unsafe-inline'; "
        "img-src data:; base-uri 'none'; form-action 'none'"
    )
    sealed = {"policy": policy, "first_script": _FIRST_SCRIPT, "script": script}
    trusted = {name: Markup(text) for name, text in sealed.items()}
    return fill(template, plotly=plotly, **trusted, **context).encode(errors="replace")


def fill(template: str, **context: Any) -> str:
    return _environment().get_template(template).render(context)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=FunctionLoader(asset),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals |= {"wording": wording, "asset": lambda name: Markup(asset(name))}
    environment.filters |= {
        "count": wording.count,
        "dollars": wording.dollars,
        "duration": wording.duration,
        "number": lambda value: wording.NOT_MEASURED if value is None else f"{value:,}",
        "score": lambda value: wording.NOT_MEASURED if value is None else f"{value:.3f}",
        "signed": wording.signed,
        "span": wording.span,
    }
    return environment


def _digest(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
