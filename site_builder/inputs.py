"""The publisher's own files, which go into pages whole and so must be small."""

import base64
from pathlib import Path
from urllib.parse import unquote, urlsplit

from loop.errors import LoopError
from loop.tables.text_files import decode

MAX_TEXT_BYTES, MAX_EMBEDDED_BYTES = 2**20, 5 * 2**20
IMAGE_TYPES = {f".{name}": f"image/{name}" for name in ("png", "jpeg", "gif", "webp", "avif")} | {
    ".jpg": "image/jpeg",
    ".svg": "image/svg+xml",
}
FONT_TYPES = {f".{name}": f"font/{name}" for name in ("woff2", "woff", "ttf", "otf")}


def read_small_text(path: Path, kind: str) -> str:
    return decode(read_small(path, MAX_TEXT_BYTES, kind)).text.replace("\r\n", "\n")


def read_small(path: Path, limit: int, kind: str) -> bytes:
    try:
        with path.open("rb") as file:
            content = file.read(limit + 1)
    except OSError as error:
        raise LoopError(f"cannot read {path}: {error.strerror}") from None
    except ValueError:
        raise LoopError(f"{str(path)!r} cannot be the name of a file") from None
    if len(content) > limit:
        raise LoopError(f"{path} is over the limit of {limit // 2**20} MiB for {kind}")
    return content


def is_remote(address: str) -> bool:
    return address.startswith("//") or ":" in address.partition("/")[0]


def data_url(address: str, folder: Path, types: dict[str, str]) -> str:
    """The file that a write-up or a style sheet in `folder` names, as a page can hold it."""
    path = folder / unquote(urlsplit(address).path)
    if path.suffix.lower() not in types:
        raise LoopError(f"{address} is none of {', '.join(types)}")
    content = read_small(path, MAX_EMBEDDED_BYTES, "an image or a font")
    return f"data:{types[path.suffix.lower()]};base64,{base64.b64encode(content).decode()}"
