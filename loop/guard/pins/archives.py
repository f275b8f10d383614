"""Finds the package in a downloaded archive, in memory. Nothing is unpacked or run."""

import gzip
import io
import json
import tarfile
import zipfile
import zlib
from collections.abc import Iterator

from loop.errors import LoopError
from loop.guard.pins.reading import MAX_BYTES

_GZIP = b"\x1f\x8b"
# Neither library wraps all that a damaged archive makes it raise.
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error),
    *(OSError, EOFError, RuntimeError, ValueError, OverflowError),
)


class NoPackage(LoopError):
    pass


def is_archive(content: bytes) -> bool:
    """By its own bytes: `oras push` labels a plain file as a tar."""
    return content.startswith((_GZIP, b"PK")) or content[257:262] == b"ustar"


def package_in(archive: bytes, name: str) -> bytes:
    """The first JSON file that is a package or points at one. npm's package.json is neither."""
    members = _zip_members if archive.startswith(b"PK") else _tar_members
    try:
        found = next(filter(is_package, members(archive, name)), None)
    except _DAMAGE:
        raise LoopError(f"{name} is not a whole tar or zip archive") from None
    if found is None:
        raise NoPackage(f"{name} holds no prompt package")
    return found


def _tar_members(archive: bytes, name: str) -> Iterator[bytes]:
    unpacked = archive
    if archive.startswith(_GZIP):
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(archive)).read(MAX_BYTES + 1)
    _check_size(len(unpacked), name)
    with tarfile.open(fileobj=io.BytesIO(unpacked), mode="r:") as tar:
        for member in tar:
            _check_size(member.size, name)
            is_json = member.isfile() and member.name.endswith(".json")
            if is_json and (file := tar.extractfile(member)):
                yield file.read()


def _zip_members(archive: bytes, name: str) -> Iterator[bytes]:
    with zipfile.ZipFile(io.BytesIO(archive)) as wheel:
        members = [member for member in wheel.infolist() if member.filename.endswith(".json")]
        _check_size(sum(member.file_size for member in members), name)
        yield from map(wheel.read, members)


def _check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise LoopError(f"{name} unpacks to more than the limit of {MAX_BYTES // 2**20} MiB")


def is_package(data: bytes) -> bool:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict) and ("specs" in value or "package_digest" in value)
