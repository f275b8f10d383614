"""Computes digests of content, which formatting and the order of keys do not change."""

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
    return digest_rows([value])


def digest_rows(rows: Iterable[Any]) -> str:
    hashed = hashlib.sha256()
    for number, row in enumerate(rows):
        hashed.update(b"\n" + canonical(row) if number else canonical(row))
    return "sha256:" + hashed.hexdigest()


def digest_group(kind: str, digests: Sequence[str]) -> str:
    if len(digests) == 1:
        return digests[0]
    return digest_value({"domain": "apastra:asset-group:v2", "kind": kind, "digests": [*digests]})


def digest_bytes(path: Path) -> str:
    with path.open("rb") as file:
        return "sha256:" + hashlib.file_digest(file, "sha256").hexdigest()


def _whole_floats_as_integers(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _whole_floats_as_integers(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_whole_floats_as_integers(item) for item in value]
    return int(value) if isinstance(value, float) and value.is_integer() else value
