"""Reads an optimizer's plain files, and refuses its pickles."""

import json
from pathlib import Path
from typing import Any

from loop.errors import LoopError
from loop.tables.text_files import decode

MAX_BYTES = 256 * 2**20
NO_PICKLES = (
    "a pickle can run any code as it loads, so none is ever opened. Save GEPA's result with "
    "json.dump(result.to_dict(), file), or a DSPy program with program.save('program.json')"
)
_PICKLE_SUFFIXES = {".pkl", ".pickle", ".bin"}


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_limited(path))
    except (ValueError, RecursionError) as error:
        raise LoopError(f"{path} is not JSON: {error}") from None


def read_limited(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise LoopError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB")
        content = path.read_bytes()
    except OSError as error:
        raise LoopError(f"cannot read {path}: {error.strerror}") from None
    if path.suffix.lower() in _PICKLE_SUFFIXES or content.startswith(b"\x80"):
        raise LoopError(f"{path} is a pickle; {NO_PICKLES}")
    return decode(content).text
