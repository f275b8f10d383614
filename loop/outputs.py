"""Writes every output file whole or not at all, and decides what an output may replace.

An output replaces only an empty file, a copy of itself, or an earlier output of its own kind. It is
written as a draft, synced, and renamed into place. Hooks import this, so it stays light.
"""

import errno
import filecmp
import os
import shutil
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import NamedTuple

from loop.errors import LoopError

DRAFT_PREFIX = ".loop-draft-"
_RECOGNIZED_BYTES = 2**25


class OutputError(LoopError):
    """An output was refused, or could not be written."""


class OutputKind(NamedTuple):
    """A kind of output, which may replace an earlier file that it recognizes as its own."""

    name: str
    """The kind as a message names it, such as "a prompt package"."""
    recognizes: Callable[[bytes], bool]
    """Judges a file by its first 32 MiB. A `ValueError` or a `LoopError` counts as no."""


# This is for a path that the program chose, such as a cache entry, or a file that it edits.
ANYTHING = OutputKind("any file", lambda _: True)


def check_output(path: Path, *, replaces: OutputKind | None = None) -> None:
    """Refuses now what `write_file` would refuse later. Call it before any work is paid for."""
    with _as_output_error(path):
        if not _is_stream(path):
            _require_replaceable(path, replaces)
            with scratch_folder(next(filter(Path.exists, _real(path).parents))):
                pass


def unused_path(path: Path) -> Path:
    """Returns `path` or, if that is taken, the first free one of NAME-2, NAME-3 and so on."""
    numbered = (path.with_stem(f"{path.stem}-{number}") for number in count(2))
    return next(each for each in chain([path], numbered) if not each.exists())


def write_file(
    path: Path, content: bytes | str, *, replaces: OutputKind | None = None, private: bool = False
) -> None:
    """Writes a whole file. Text is written as UTF-8, with its line ends as they are."""
    with draft_file(path, replaces=replaces, private=private) as draft:
        draft.write_bytes(_as_bytes(content))


def write_files(
    folder: Path, contents: Mapping[str, bytes | str], *, replaces: OutputKind | None = None
) -> None:
    """Writes a set of files, named relative to `folder`, as `draft_folder` does."""
    with draft_folder(folder, replaces=replaces) as draft:
        for name, content in contents.items():
            (draft / name).parent.mkdir(parents=True, exist_ok=True)
            (draft / name).write_bytes(_as_bytes(content))


@contextmanager
def draft_file(
    path: Path, *, replaces: OutputKind | None = None, private: bool = False
) -> Iterator[Path]:
    """Gives an empty file to stream into, which becomes `path` if the block ends well.

    A file that is replaced keeps its permissions, and a link to it still points to it. A
    `private` file is readable by its owner alone.
    """
    with _as_output_error(path):
        if _is_stream(path):
            with _appended_to(path) as draft:
                yield draft
            return
        target = _real(path)
        _require_replaceable(path, ANYTHING)
        with scratch_folder(target.parent) as scratch:
            draft = scratch / target.name
            draft.touch(0o600 if private else 0o666)
            if target.is_file() and not private:
                shutil.copymode(target, draft)
            yield draft
            _require_replaceable(path, replaces, draft)
            _sync(draft)
            draft.replace(target)
            _sync_folder(target.parent)


@contextmanager
def draft_folder(folder: Path, *, replaces: OutputKind | None = None) -> Iterator[Path]:
    """Gives an empty folder to fill, whose files are in `folder` if the block ends well.

    Nothing moves until every file is written and allowed, and each new folder appears in one
    step. After a kill between two moves, writing the same set again completes it.
    """
    with _as_output_error(folder):
        target = _real(folder)
        if target.exists() and not target.is_dir():
            raise OutputError(f"{folder} is a file, not a folder; choose another name")
        with scratch_folder(target if target.exists() else target.parent) as scratch:
            draft = scratch / "folder"
            draft.mkdir()
            yield draft
            files = sorted(path.relative_to(draft) for path in draft.rglob("*") if path.is_file())
            for name in files:
                _require_replaceable(folder / name, replaces, draft / name)
            for name in files:
                _sync(draft / name)
            _merge(draft, target)


def _merge(draft: Path, folder: Path) -> None:
    if not folder.exists():
        with suppress(OSError):  # Across file systems, it has to go a file at a time.
            draft.rename(folder)
            _sync_folder(folder.parent)
            return
    for entry in sorted(draft.iterdir(), key=lambda path: (path.is_dir(), path.name)):
        (_merge if entry.is_dir() else move_file)(entry, folder / entry.name)


def move_file(draft: Path, path: Path) -> None:
    """Puts a finished draft in the place of whatever is at `path`, on any file system."""
    with _as_output_error(path):
        target = _real(path)
        target.parent.mkdir(parents=True, exist_ok=True)
        _sync(draft)
        if target.is_file():
            shutil.copymode(target, draft)
        try:
            draft.replace(target)
        except OSError as error:
            if error.errno != errno.EXDEV:
                raise
            with draft_file(path, replaces=ANYTHING) as copy:
                shutil.copyfile(draft, copy)
        _sync_folder(target.parent)


@contextmanager
def scratch_folder(parent: Path) -> Iterator[Path]:
    """Gives a hidden folder for drafts, which Git ignores and the end of the block removes.

    One that a killed process left is removed by the next write in `parent`. Choose a parent outside
    any folder that is published.
    """
    parent.mkdir(parents=True, exist_ok=True)
    remove_stale_drafts(parent)
    hidden = parent / f"{_host_prefix()}{os.getpid()}-{os.urandom(4).hex()}"
    hidden.mkdir()
    try:
        (hidden / ".gitignore").write_bytes(b"*\n")
        (hidden / "drafts").mkdir()
        yield hidden / "drafts"
    finally:
        _remove_drafts(hidden)


def remove_stale_drafts(parent: Path) -> None:
    """Removes what killed processes left directly in `parent`."""
    for hidden in parent.glob(f"{_host_prefix()}*"):
        owner = hidden.name.split("-")[-2]
        if owner.isdecimal() and int(owner) != os.getpid():
            from psutil import pid_exists

            if not pid_exists(int(owner)):
                _remove_drafts(hidden)


def _remove_drafts(hidden: Path) -> None:
    # The drafts go first, so that none outlives the file that hides it from Git.
    shutil.rmtree(hidden / "drafts", ignore_errors=True)
    shutil.rmtree(hidden, ignore_errors=True)


def _host_prefix() -> str:
    """Returns the prefix of this host's drafts. A process id means nothing to another host."""
    from socket import gethostname

    return f"{DRAFT_PREFIX}{zlib.crc32(os.fsencode(gethostname())):08x}-"


def _require_replaceable(path: Path, kind: OutputKind | None, draft: Path | None = None) -> None:
    try:
        size = path.stat().st_size
    except FileNotFoundError:
        if kind is None and path.is_symlink():
            raise OutputError(f"{path} already exists, as a link; choose another name") from None
        return
    if path.is_dir():
        raise OutputError(f"{path} is a folder; name a file")
    if not os.access(path, os.W_OK):
        raise OutputError(f"cannot write {path}: it is read-only")
    if kind is ANYTHING or size == 0 or (draft and filecmp.cmp(draft, path, shallow=False)):
        return
    if kind is None:
        raise OutputError(f"{path} already exists; choose another name, or delete it")
    with path.open("rb") as file, suppress(ValueError, RecursionError, LoopError):
        if kind.recognizes(file.read(_RECOGNIZED_BYTES)):
            return
    raise OutputError(f"{path} already exists and is not {kind.name}; choose another name")


def _is_stream(path: Path) -> bool:
    """Tells whether the path is a device, a pipe or a descriptor, which is never replaced."""
    return _descriptor_of(path) is not None or path.is_char_device() or path.is_fifo()


def _descriptor_of(path: Path) -> int | None:
    if path.parent.as_posix() in ("/dev/fd", "/proc/self/fd") and path.name.isdecimal():
        return int(path.name)
    return {"/dev/stdout": 1, "/dev/stderr": 2}.get(path.as_posix())


@contextmanager
def _appended_to(stream: Path) -> Iterator[Path]:
    """Gives a draft that is appended to the stream if the block ends well.

    It writes through the descriptor itself, since opening it anew would write over what it holds.
    """
    from tempfile import gettempdir

    with scratch_folder(Path(gettempdir())) as scratch:
        draft = scratch / stream.name
        draft.touch(0o600)
        yield draft
        sys.stdout.flush()
        descriptor = _descriptor_of(stream)
        opened = stream.open("ab") if descriptor is None else os.fdopen(os.dup(descriptor), "wb")
        with opened, draft.open("rb") as finished:
            shutil.copyfileobj(finished, opened)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _as_bytes(content: bytes | str) -> bytes:
    return content.encode(errors="backslashreplace") if isinstance(content, str) else content


def _sync(file: Path) -> None:
    with file.open("r+b") as opened:
        os.fsync(opened.fileno())


def _sync_folder(folder: Path) -> None:
    """Makes a rename durable where the system allows it, which Windows does not."""
    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def _as_output_error(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(f"cannot write {path}: {error.strerror or error}") from None
