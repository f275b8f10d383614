"""Prompts in one JSON document, whose digest is its identity, and the store that keeps them."""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from loop.errors import LoopError
from loop.guard.evals.inputs.digest import digest_value
from loop.guard.pins.found import Found
from loop.guard.pins.reading import Checked, read_file
from loop.outputs import ANYTHING, OutputKind, write_file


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


def serialize(package: dict[str, Any]) -> bytes:
    return (json.dumps(package, ensure_ascii=False, indent=2) + "\n").encode()


def keep(package: dict[str, Any]) -> None:
    name = digest_value(package).replace(":", "_")
    write_file(_store() / f"{name}.json", serialize(package), replaces=ANYTHING)


def stored(digest: str) -> Checked:
    """From any file in the store that has the digest's hex in its name."""
    if not re.fullmatch(r"sha256:[0-9a-f]{64}", digest):
        raise LoopError(f"{digest} is not sha256: and 64 lowercase hex digits")
    files = sorted(_store().glob(f"*{digest.removeprefix('sha256:')}*"))
    if not files:
        raise LoopError(
            f"the package {digest} is not in {_store()}; `loop package` puts it there, and so "
            "does resolving the pin that it is published under"
        )
    package = read_file(files[0], "package").require("package")
    check_digest(package, digest)
    return package


def check_digest(package: Checked, expected: str) -> None:
    actual = digest_value(package.value)
    if actual != expected:
        raise LoopError(f"{package.name} has the digest {actual}, not {expected}")


def prompt_in(document: Checked, prompt_id: str) -> Found:
    """An artifact only points at a package, which must be in the store."""
    if document.require("package", "artifact", "prompt").kind == "artifact":
        document = stored(document.value["package_digest"])
    specs = [document.value] if document.kind == "prompt" else document.value["specs"]
    prompts = {spec["id"]: spec for spec in reversed(specs) if isinstance(spec, dict)}
    if prompt_id not in prompts:
        held = ", ".join(sorted(prompts)) or "no inline prompt"
        raise LoopError(f"{document.name} has no prompt {prompt_id}; it holds {held}")
    return Found(prompts[prompt_id], {"package_digest": digest_value(document.value)})


def _store() -> Path:
    return Path.home() / ".promptops" / "cache"
