"""Finds a task's data file: beside the task, in `LOOP_DATA_DIR`, or by a pinned download."""

import hashlib
import logging
import os
from pathlib import Path, PurePosixPath
from urllib.parse import urlsplit

from loop.errors import LoopError
from loop.folders import cache_folder
from loop.tables.text_files import read_bytes
from loop.task.spec import Source


def locate(source: Source, folder: Path, task_name: str) -> Path:
    if source.path:
        return folder / source.path
    assert source.url and source.sha256
    name, digest = PurePosixPath(urlsplit(source.url).path).name, source.sha256.lower()
    mirror = os.environ.get("LOOP_DATA_DIR")
    if mirror and (path := Path(mirror, task_name, name)).is_file():
        if hashlib.sha256(read_bytes(path)).hexdigest() != digest:
            raise LoopError(f"{path} does not have the sha256 that the task pins, {digest}")
        return path
    return _download(source.url, digest, name, task_name)


def _download(url: str, digest: str, name: str, task_name: str) -> Path:
    import pooch

    pooch.get_logger().setLevel(logging.WARNING)
    folder = cache_folder() / "downloads" / digest[:16]
    shown = _without_secrets(url)
    if not (folder / name).exists():
        logging.getLogger("loop").warning("Downloading %s, once.", shown)
    try:
        return Path(pooch.retrieve(url, f"sha256:{digest}", fname=name, path=folder))
    except ValueError:
        raise LoopError(f"{shown} does not have the sha256 that the task pins, {digest}") from None
    except OSError as error:
        raise LoopError(
            f"cannot download {shown} ({type(error).__name__}). To work offline, save it as "
            f"{task_name}/{name} in a folder, and name that folder in LOOP_DATA_DIR"
        ) from None


def _without_secrets(url: str) -> str:
    """A private file's address may carry a password, or a signature in its query."""
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
