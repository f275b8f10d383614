"""Parts of the program whose libraries are installed only on request."""

from importlib.util import find_spec

from loop.errors import LoopError

_MODULES = {"mcp": ("mcp", "jwt"), "request-log": ("aiohttp", "json5")}


def require_extra(name: str) -> None:
    if not all(map(find_spec, _MODULES[name])):
        raise LoopError(f"this needs the {name} extra: pip install 'loop-replay[{name}]'")
