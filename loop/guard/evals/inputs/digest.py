"""Content digests. Formatting and key order do not change one; any change of content does."""

import hashlib
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any


def canonical(value: Any) -> bytes:
    return json.dumps(
        _whole_floats_as_integers(value),
        ensure_ascii=False,
        allow_nan=False,
        sort_keys=True,
        separators=(",", ":"),
    ).encode()


def digest_value(value: Any) -> str:
    return _digest(canonical(value))


def digest_rows(rows: Iterable[Any]) -> str:
    return _digest(b"\n".join(map(canonical, rows)))


def digest_group(kind: str, digests: Sequence[str]) -> str:
    if len(digests) == 1:
        return digests[0]
    return digest_value({"domain": "apastra:asset-group:v2", "kind": kind, "digests": [*digests]})


def digest_bytes(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def _digest(data: bytes) -> str:
    return "sha256:" + hashlib.sha256(data).hexdigest()


def _whole_floats_as_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_floats_as_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_floats_as_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
