"""Prompts in one JSON document, whose digest is its identity, and the store that keeps them."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loop.errors import LoopError
from loop.evals.inputs.digest import digest_value
from loop.outputs import OutputKind, check_output, write_file
from loop.pins.reading import keep, serialize
from loop.pins.resolver import Wanted, find
from loop.results import Result


def _is_package(content: bytes) -> bool:
    """Only with the keys that `build` writes, so that nothing added by hand is lost."""
    match json.loads(content):
        case {"id": str(), "specs": [{"template": _}, *_], **others}:
            return others.keys() <= {"version", "public_interface"}
    return False


PACKAGE = OutputKind("a prompt package", _is_package)


def build(prompts: Sequence[dict[str, Any]], name: str, version: str | None) -> dict[str, Any]:
    """Holds no date or path, so the same prompts give the same digest anywhere."""
    ids = [prompt["id"] for prompt in prompts]
    if repeated := next((each for each in ids if ids.count(each) > 1), None):
        raise LoopError(f"{repeated} is named twice")
    package: dict[str, Any] = {"id": name, "specs": [*prompts]}
    if version:
        first = prompts[0]
        interface = {
            "prompt_id": first["id"],
            "variables_schema": first["variables"],
            "output_schema": first.get("output_contract"),
            "tool_contract": first.get("tool_contract"),
        }
        stated = {key: value for key, value in interface.items() if value is not None}
        package |= {"version": version, "public_interface": stated}
    return package


@dataclass(frozen=True)
class PackageResult(Result):
    path: Path
    digest: str
    """The package's identity, which is also a pin."""
    prompts: list[str]


def package(
    prompt_ids: str | Sequence[str],
    out: str | os.PathLike[str],
    *,
    name: str | None = None,
    version: str | None = None,
) -> PackageResult:
    """Writes the workspace's prompts to `out` as one package, and stores it under its digest."""
    ids = [prompt_ids] if isinstance(prompt_ids, str) else [*prompt_ids]
    if not ids:
        raise LoopError("name at least one prompt")
    path = Path(out)
    if path.suffix != ".json":
        raise LoopError(f"a package is JSON, so {path} must end in .json")
    check_output(path, replaces=PACKAGE)
    found = [find(Wanted(prompt_id)) for prompt_id in ids]
    prompts = [each.prompt for each in found]
    document = build(prompts, name or prompts[0]["id"], version)
    keep(document)
    write_file(path, serialize(document), replaces=PACKAGE)
    return PackageResult(path, digest_value(document), [prompt["id"] for prompt in prompts])
