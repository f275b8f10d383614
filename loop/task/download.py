"""Finds a task's data file: beside the task, in `LOOP_DATA_DIR`, or by a pinned download."""

import hashlib
import logging
import os
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from loop.errors import LoopError
from loop.folders import cache_folder
from loop.outputs import ANYTHING, write_file
from loop.tables.text_files import read_bytes, refuse_if_too_large
from loop.task.spec import Source


def locate(source: Source, folder: Path, task_name: str) -> Path:
    if source.path:
        return folder / source.path
    assert source.url and source.sha256
    name, digest = PurePosixPath(urlsplit(source.url).path).name, source.sha256.lower()
    mirror = os.environ.get("LOOP_DATA_DIR")
    if mirror and (path := Path(mirror, task_name, name)).is_file():
        _checked(read_bytes(path), digest, path)
        return path
    path = cache_folder() / "downloads" / digest[:16] / name
    if not path.is_file() or hashlib.sha256(read_bytes(path)).hexdigest() != digest:
        content = _download(source.url, name, task_name)
        write_file(path, _checked(content, digest, _without_secrets(source.url)), replaces=ANYTHING)
    return path


def _download(url: str, name: str, task_name: str) -> bytes:
    import httpx2

    shown, content = _without_secrets(url), bytearray()
    logging.getLogger("loop").warning("Downloading %s, once.", shown)
    try:
        with httpx2.stream("GET", url, follow_redirects=True, timeout=30) as reply:
            for block in reply.raise_for_status().iter_bytes():
                content += block
                refuse_if_too_large(shown, len(content))
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise LoopError(
            f"cannot download {shown} ({type(error).__name__}). To work offline, save it as "
            f"{task_name}/{name} in a folder, and name that folder in LOOP_DATA_DIR"
        ) from None
    return bytes(content)


def _checked(content: bytes, digest: str, origin: Path | str) -> bytes:
    if hashlib.sha256(content).hexdigest() != digest:
        raise LoopError(f"{origin} does not have the sha256 that the task pins, {digest}")
    return content


def _without_secrets(url: str) -> str:
    """A private file's address may carry a password, or a signature in its query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
