"""A log of any kind, line by line. A torn last line is tolerated; damage before it is an error."""

import json
import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO

from pydantic import ValidationError

from loop.errors import LoopError, explain
from loop.runlog.records import FORMAT_VERSION

MAX_LOG_BYTES = 2**30
_ESCAPED_SURROGATE = re.compile(r"\\u[dD][89a-fA-F]")
_SURROGATE = re.compile("[\ud800-\udfff]")
_FIRST_TYPE = re.compile(rb'"type"\s*:\s*"([a-z]+)_metadata"')

# Takes a line's number and its fields. Raises `ValueError` if they cannot come there.
Collector = Callable[[int, dict[str, Any]], None]


@dataclass(frozen=True, kw_only=True)
class LogFile:
    path: Path
    torn_line: int | None
    whole_bytes: int
    """The length of the file without a torn last line."""
    file_bytes: int = 0


def log_kind(path: Path) -> str | None:
    """By its first line. `None` for any other file, an unversioned log of settings included."""
    try:
        with path.open("rb") as file:
            found = _FIRST_TYPE.search(file.readline(MAX_LOG_BYTES))
    except OSError:
        return None
    return found[1].decode() if found else None


def read_lines(path: Path, collect: Collector) -> LogFile:
    try:
        if path.stat().st_size > MAX_LOG_BYTES:
            raise LoopError(f"{path} is over the limit of {MAX_LOG_BYTES // 2**20:,} MiB for a log")
        with path.open("rb") as file:
            return _read(path, file, collect)
    except OSError as error:
        raise LoopError(f"cannot read {path}: {error.strerror}") from None


def _read(path: Path, file: BinaryIO, collect: Collector) -> LogFile:
    torn_line, whole_bytes, has_begun = None, 0, False
    for number, line in enumerate(file, 1):
        try:
            if fields := _decode(line):
                _refuse_if_newer(fields)
                collect(number, fields)
                has_begun = True
        except (json.JSONDecodeError, UnicodeDecodeError, RecursionError):
            # A line without its newline ends the file, even if a writer has added more since.
            if not has_begun or (line.endswith(b"\n") and file.read().strip()):
                raise LoopError(f"{path}, line {number}: not JSON in UTF-8") from None
            torn_line = number
            break
        except ValueError as error:
            cause = explain(error) if isinstance(error, ValidationError) else error
            raise LoopError(f"{path}, line {number}: {cause}") from None
        whole_bytes += len(line)
    return LogFile(path=path, torn_line=torn_line, whole_bytes=whole_bytes, file_bytes=file.tell())


def _decode(line: bytes) -> dict[str, Any]:
    text = line.decode("utf-8-sig").strip()
    fields = json.loads(text) if text else {}
    if not isinstance(fields, dict):
        raise ValueError("not a JSON object")
    if _ESCAPED_SURROGATE.search(text):
        # Half of a pair is not text, and could be neither shown nor written again.
        fields = dict(json.loads(_SURROGATE.sub("\ufffd", json.dumps(fields, ensure_ascii=False))))
    return fields


def _refuse_if_newer(fields: dict[str, Any]) -> None:
    version = fields.get("format_version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(
            f"format_version {version} is newer than {FORMAT_VERSION}; upgrade loop-replay"
        )
