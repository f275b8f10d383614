"""Finds what is installed: the program's own files, its cache folder and its optional extras."""

import os
from importlib.util import find_spec
from pathlib import Path

from loop.errors import LoopError

_INSTALLED_IN = Path(__file__).parent.parent

_MODULES = {
    "mcp": ("mcp", "jwt"),
    "request-log": ("aiohttp", "json5"),
    "parquet": ("pyarrow",),
    "hf": ("torch", "transformers"),
}


def cache_folder() -> Path:
    """Returns the folder for what could be fetched or paid for again."""
    if chosen := os.environ.get("LOOP_CACHE_DIR"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("loop-replay")


def bundled_folder(package: str, name: str) -> Path:
    """Finds a data folder, which is inside its package in a wheel and beside it in a checkout."""
    inside = _INSTALLED_IN / package / name
    return inside if inside.is_dir() else _INSTALLED_IN / name


def missing_extra(name: str) -> str | None:
    """Returns the end of a sentence on how to install an extra, or `None` if it is installed."""
    if all(map(find_spec, _MODULES[name])):
        return None
    return f"needs the extra loop-replay[{name}]: in its checkout, run pip install '.[{name}]'"


def require_extra(name: str) -> None:
    if missing := missing_extra(name):
        raise LoopError(f"this {missing}")
