"""A gzip file, read as what it holds once that is known to be whole and within the limit."""

import gzip
import zlib
from pathlib import Path

from loop.errors import LoopError
from loop.tables.limits import MAX_FILE_BYTES
from loop.tables.text_files import open_bytes, size_of

# Real tables unpack to 3 to 30 times their size, and a bomb to 1,000.
_MOST_BYTES_PER_BYTE = 100


def is_sound_gzip(path: Path, *, streamed: bool) -> bool:
    """False for any other file. A stream may be of any length, unless it is a bomb."""
    most = MAX_FILE_BYTES
    if streamed:
        most = max(most, _MOST_BYTES_PER_BYTE * (size_of(path) or 0))
    with open_bytes(path) as file:
        if file.read(2) != b"\x1f\x8b":
            return False
        file.seek(0)
        try:
            with gzip.open(file) as content:
                if content.seek(most + 1) > most:
                    raise LoopError(f"{path} unpacks to over the limit of {most // 2**20:,} MiB")
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise LoopError(f"{path} is a damaged or unfinished gzip file ({error})") from None
    return True
