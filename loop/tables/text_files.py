"""Reads users' files as bytes or as text, and sets the limits on what a task may hold."""

import json
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import BinaryIO, NamedTuple

from loop.errors import LoopError

MAX_FILE_BYTES = 200 * 2**20
MAX_UNPACKED_BYTES = 2**30
MAX_ROWS = 500_000
# This counts empty rows too, since a spreadsheet may save all of its 1,048,576.
MAX_ROW_NUMBER = 1_100_000
MAX_COLUMNS = 1_000
MAX_CELLS = 10_000_000
MAX_CELL_CHARS = 1_000_000
MAX_ROW_CHARS = 10_000_000
# A workbook stores a repeated text once, so its size on disk does not bound this.
MAX_TABLE_CHARS = MAX_FILE_BYTES
MAX_LABELS = 1_000
MAX_LABEL_CHARS = 200
MAX_PROMPT_CHARS = 500_000

_SAVE_AS_UTF8 = "save it as UTF-8"
_LOG_OPENING = re.compile(r'\s*\{[^\n]{0,500}"(type|record)": ?"run_metadata"')

# Beautiful Soup would print a warning for a file that then gets an error of ours.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())


class Decoded(NamedTuple):
    text: str
    encoding: str
    is_lossy: bool


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    with _file_errors(path), path.open("rb") as file:
        yield file


def size_of(path: Path) -> int | None:
    """Returns a file's size, or `None` for a pipe or a device, which can be read only once."""
    with _file_errors(path):
        return None if path.is_fifo() or path.is_char_device() else path.stat().st_size


def refuse_if_too_large(path: Path | str, size: int | None) -> None:
    if (size or 0) > MAX_FILE_BYTES:
        raise LoopError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MiB for a file")


def read_bytes(path: Path) -> bytes:
    refuse_if_too_large(path, size_of(path))
    with open_bytes(path) as file:
        return file.read(MAX_FILE_BYTES if size_of(path) is None else -1)


def decode(data: bytes) -> Decoded:
    """Turns a user's bytes into text, without a byte order mark."""
    from bs4 import UnicodeDammit

    found = UnicodeDammit(data, user_encodings=["utf-8", "windows-1252"])
    text = found.unicode_markup or ""
    is_lossy = bool(text) and found.contains_replacement_characters
    return Decoded(text, found.original_encoding or "utf-8", is_lossy)


def decode_file(
    path: Path | str, data: bytes, notices: list[str] | None = None, remedy: str = _SAVE_AS_UTF8
) -> Decoded:
    """Decodes a file's bytes, refuses what is no text, and tells of a guessed encoding."""
    decoded = decode(data)
    if decoded.is_lossy or "\0" in decoded.text:
        raise LoopError(f"{path} is not text, or is UTF-16 with no BOM; for that, {remedy}")
    return with_notice(path, decoded, notices, remedy)


def with_notice(
    path: Path | str,
    decoded: Decoded,
    notices: list[str] | None = None,
    remedy: str = _SAVE_AS_UTF8,
) -> Decoded:
    """Tells `notices` of an encoding that had to be guessed or, without those, logs a warning."""
    if not decoded.encoding.startswith("utf"):
        tell = _warn_once if notices is None else notices.append
        tell(
            f"{Path(path).name} is not valid UTF-8, so it was read as {decoded.encoding}. "
            f"If its letters look wrong, {remedy}"
        )
    return decoded


@cache
def _warn_once(notice: str) -> None:
    logging.getLogger("loop").warning("%s", notice)


def read_text(path: Path, notices: list[str] | None = None) -> str:
    return unix_lines(decode_file(path, read_bytes(path), notices).text)


def unix_lines(text: str) -> str:
    return text.replace("\r\n", "\n").replace("\r", "\n")


def read_prompt(path: Path, notices: list[str] | None = None) -> str:
    """Reads a prompt, and refuses a log or a request that was given in its place."""
    prompt = read_text(path, notices)
    if _LOG_OPENING.match(prompt):
        raise LoopError(f"{path} is a run's log, not a prompt. `loop export` gives its best prompt")
    if _is_request(prompt):
        raise LoopError(
            f"{path} is a whole request, not a prompt. Give it to `loop init --request`, or as "
            "`request` in task.toml"
        )
    if not prompt.strip():
        raise LoopError(f"the prompt in {path} is empty")
    if len(prompt) > MAX_PROMPT_CHARS:
        raise LoopError(f"{path} is over the limit of {MAX_PROMPT_CHARS:,} characters for a prompt")
    return prompt


def _is_request(text: str) -> bool:
    """Tells whether a text is the body of a call to a model's API, or just its messages."""
    try:
        body = json.loads(text) if len(text) <= MAX_PROMPT_CHARS else None
    except (ValueError, RecursionError):
        return False
    match body:
        case {"messages": [{"role": _}, *_]} | {"input": [{"role": _}, *_]} | [{"role": _}, *_]:
            return True
        case {"model": str(), **rest}:
            return not {"messages", "input", "instructions", "system"}.isdisjoint(rest)
        case _:
            return False


@contextmanager
def _file_errors(path: Path) -> Iterator[None]:
    if "\0" in str(path):
        raise LoopError(f"{str(path)!r} cannot be the name of a file")
    try:
        yield
    except OSError as error:
        raise LoopError(f"cannot read {path}: {error.strerror or error}") from None
