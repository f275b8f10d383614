"""Keeps every cached reply out of some work, without making a cut cost its calls twice."""

import hashlib
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from loop.folders import cache_folder
from loop.outputs import ANYTHING, write_file

# A batch may take a day. Answers that are older no longer show the model as it is.
_FRESH_SECONDS = 36 * 3600


@contextmanager
def fresh_sample(job: str) -> Iterator[int]:
    """A secret `sample` number for a `Session`. It lasts until the block has ended well."""
    note = cache_folder() / "unfinished" / hashlib.sha256(os.fsencode(job)).hexdigest()[:32]
    yield _number(note)
    note.unlink(missing_ok=True)


def _number(note: Path) -> int:
    with suppress(OSError, ValueError):
        if time.time() - note.stat().st_mtime < _FRESH_SECONDS:
            return int(note.read_bytes())
    number = 1 + secrets.randbelow(2**52)
    write_file(note, str(number), replaces=ANYTHING)
    return number
