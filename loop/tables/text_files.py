"""Users' files, as text."""

import io
import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, TextIO

from loop.errors import LoopError
from loop.tables.limits import MAX_FILE_BYTES, MAX_PROMPT_CHARS

# It would print a warning for a file that then gets an error of ours.
logging.getLogger("bs4.dammit").addHandler(logging.NullHandler())

_BLOCK_BYTES = 2**22
_LOG_OPENING = re.compile(r'\s*\{[^\n]{0,500}"(type|record)": ?"run_metadata"')


@contextmanager
def open_bytes(path: Path) -> Iterator[BinaryIO]:
    with _file_errors(path), path.open("rb") as file:
        yield file


def size_of(path: Path) -> int | None:
    """`None` for a pipe or a device, which can be read only once."""
    with _file_errors(path):
        return None if path.is_fifo() or path.is_char_device() else path.stat().st_size


def refuse_if_too_large(path: Path) -> None:
    if (size_of(path) or 0) > MAX_FILE_BYTES:
        raise LoopError(f"{path} is over the limit of {MAX_FILE_BYTES // 2**20} MiB for a file")


def read_bytes(path: Path) -> bytes:
    refuse_if_too_large(path)
    with open_bytes(path) as file:
        return file.read(MAX_FILE_BYTES if size_of(path) is None else -1)


def encoding_of(path: Path, file: BinaryIO, notices: list[str], remedy: str) -> str:
    """Reads a block at a time, so that a file of any size takes the same memory."""
    from bs4 import UnicodeDammit

    encoding = "utf-8"
    while encoding == "utf-8" and (block := bytearray(file.read(_BLOCK_BYTES))):
        while block[-1] > 0x7F and (more := file.read(2)):  # Ends between two characters.
            block += more
        found = UnicodeDammit(bytes(block), user_encodings=["utf-8", "windows-1252"])
        encoding = found.original_encoding or encoding
        if "\0" in (found.unicode_markup or ""):
            raise LoopError(f"{path} is not text, or is UTF-16 with no BOM; for that, {remedy}")
    if not encoding.startswith("utf"):
        notices.append(
            f"{path.name} is not valid UTF-8, so it was read as {encoding}. "
            f"If its letters look wrong, {remedy}"
        )
    return encoding


@contextmanager
def decoded(
    path: Path, file: BinaryIO, encoding: str, *, keep_line_ends: bool = False
) -> Iterator[TextIO]:
    """Starts after any byte order mark. Line ends become Unix ones unless they are kept."""
    try:
        with io.TextIOWrapper(file, encoding, newline="" if keep_line_ends else None) as text:
            if text.read(1) != "\ufeff":
                text.seek(0)
            yield text
    except (LookupError, UnicodeError) as error:
        raise LoopError(f"cannot read {path} as {encoding}: {error}") from None


def read_text(path: Path, notices: list[str] | None = None) -> str:
    """`notices` is told if the file was read as anything but Unicode."""
    raw, told = read_bytes(path), [] if notices is None else notices
    encoding = encoding_of(path, io.BytesIO(raw), told, "save it as UTF-8")
    with decoded(path, io.BytesIO(raw), encoding) as text:
        return text.read()


def read_prompt(path: Path, notices: list[str] | None = None) -> str:
    prompt = read_text(path, notices)
    if _LOG_OPENING.match(prompt):
        raise LoopError(f"{path} is a run's log, not a prompt. `loop export` gives its best prompt")
    if not prompt.strip():
        raise LoopError(f"the prompt in {path} is empty")
    if len(prompt) > MAX_PROMPT_CHARS:
        raise LoopError(f"{path} is over the limit of {MAX_PROMPT_CHARS:,} characters for a prompt")
    return prompt


@contextmanager
def _file_errors(path: Path) -> Iterator[None]:
    if "\0" in str(path):
        raise LoopError(f"{str(path)!r} cannot be the name of a file")
    try:
        yield
    except OSError as error:
        raise LoopError(f"cannot read {path}: {error.strerror or error}") from None
