"""The copy of plotly.js that a page embeds."""

import re
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from pathlib import Path

from loop.errors import LoopError
from loop.tables.text_files import decode
from site_builder.blobs import pack
from site_builder.inputs import read_small

# The bundle's last module, which adds every other kind of chart to the core.
_ENTRY = re.compile(
    r"=(?P<core>[\w$]+)\(\);[\w$]+\.register\(\[[\w$(),]+\]\);"
    r"[\w$]+\.exports=[\w$]+\}\);return [\w$]+\(\);"
)
_ENTRY_SEARCHED = 20_000
_MOST_BYTES = 32 * 2**20


@dataclass(frozen=True)
class PlotlyBundle:
    script: str
    blob: str


def plotly_bundle(path: Path | None) -> PlotlyBundle:
    """The user's bundle as it is, or else the core of the one that Plotly's package holds."""
    if path is None:
        return _installed_bundle()
    script = decode(read_small(path, _MOST_BYTES, "a Plotly bundle")).text
    if "Plotly" not in script:
        raise LoopError(f"{path} is not a plotly.js bundle")
    return PlotlyBundle(script, pack(script.encode()))


@cache
def _installed_bundle() -> PlotlyBundle:
    source = files("plotly").joinpath("package_data", "plotly.min.js")
    script = _core_of(source.read_text(encoding="utf-8"))
    return PlotlyBundle(script, pack(script.encode()))


def _core_of(script: str) -> str:
    """Line charts need only the core, a quarter of the bundle. The licences at its end stay.

    Each module stands after those that it needs, so everything after the core can go. A bundle
    that is laid out in another way is kept whole.
    """
    entry = _ENTRY.search(script, len(script) - _ENTRY_SEARCHED)
    if not entry:
        return script
    core = re.search(rf"var {re.escape(entry['core'])}=[\w$]+\([^{{}}]*\{{[^{{}}]*\}}\);", script)
    if not core:
        return script
    return f"{script[: core.end()]}return {entry['core']}();{script[entry.end() :]}"
