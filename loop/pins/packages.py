"""Puts prompts in a package: one JSON document, whose digest is its identity."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from loop.errors import LoopError
from loop.evals.inputs.digest import digest_value
from loop.options import AnyPath, Argument, Option
from loop.outputs import OutputKind, check_output, write_file
from loop.pins.reading import keep, serialize
from loop.pins.resolver import Wanted, find
from loop.results import Result


def _is_package(content: bytes) -> bool:
    """Accepts only the keys that `build` writes, so that nothing added by hand is overwritten."""
    match json.loads(content):
        case {"id": str(), "specs": [{"template": _}, *_], **others}:
            return others.keys() <= {"version", "public_interface"}
    return False


PACKAGE = OutputKind("a prompt package", _is_package)


def build(prompts: Sequence[dict[str, Any]], name: str, version: str | None) -> dict[str, Any]:
    """Makes a package.

    It holds no date or path, so the same prompts give the same digest anywhere.
    """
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
    prompt_ids: Annotated[str | Sequence[str], Argument("Prompts' ids.", "ID...")],
    out: Annotated[AnyPath, Option("The JSON file to write.", "FILE")],
    *,
    name: Annotated[str | None, Option("The package's id. Default: the first prompt's.")] = None,
    version: Annotated[str | None, Option("Also states the first prompt's interface.")] = None,
) -> PackageResult:
    """Put prompts in one file, which can be pinned by its digest."""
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
