"""What was fetched or parsed before. An entry whose digest does not match is no entry."""

import json
from contextlib import suppress
from pathlib import Path
from typing import Any

from loop.folders import cache_folder
from loop.guard.evals.inputs.digest import digest_value
from loop.outputs import ANYTHING, OutputError, write_file

_FORMAT = 1


def recall(*key: str) -> Any:
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        entry = json.loads(_file(key).read_bytes())
        if digest_value([key, entry["value"]]) == entry["digest"]:
            return entry["value"]
    return None


def remember(value: Any, *key: str) -> None:
    entry = {"digest": digest_value([key, value]), "value": value}
    # An application may run from a read-only disk. It is then only slower.
    with suppress(OutputError):
        write_file(_file(key), json.dumps(entry), replaces=ANYTHING, private=True)


def _file(key: tuple[str, ...]) -> Path:
    name = digest_value([_FORMAT, *key]).removeprefix("sha256:")
    return cache_folder() / "pins" / f"{name}.json"
