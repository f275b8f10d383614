"""Parts of the program whose libraries are installed only on request."""

from importlib.util import find_spec

from loop.errors import LoopError

_MODULES = {
    "mcp": ("mcp", "jwt"),
    "request-log": ("aiohttp", "json5"),
    "parquet": ("pyarrow",),
    "hf": ("torch", "transformers"),
}


def missing_extra(name: str) -> str | None:
    """The end of a sentence that says how to install it, unless it is installed."""
    if all(map(find_spec, _MODULES[name])):
        return None
    return f"needs the extra loop-replay[{name}]: in its checkout, run pip install '.[{name}]'"


def require_extra(name: str) -> None:
    if missing := missing_extra(name):
        raise LoopError(f"this {missing}")
