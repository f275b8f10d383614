"""Reads a prompt, a manifest or a package, and checks it against its schema.

Loading the YAML parser and the schemas takes longer than an application may wait. So the checked
content is cached, and they load only for bytes that have not been seen.
"""

import hashlib
from pathlib import Path
from typing import Any, Literal, NamedTuple

from loop.errors import LoopError
from loop.guard.pins.cache import recall, remember
from loop.placeholders import variables_of

Kind = Literal["prompt", "quick_eval", "manifest", "package", "artifact"]
MAX_BYTES = 32 * 2**20
_TELLING_KEYS: dict[str, Kind] = {
    "template": "prompt",
    "specs": "package",
    "package_digest": "artifact",
    "prompts": "manifest",
    "cases": "quick_eval",
}


class Checked(NamedTuple):
    name: str
    kind: Kind
    value: dict[str, Any]

    def require(self, *kinds: Kind) -> "Checked":
        if self.kind not in kinds:
            found, wanted = (kind.replace("_", " ") for kind in (self.kind, kinds[0]))
            raise LoopError(f"{self.name} is a {found}, not a {wanted}")
        return self

    def as_prompt(self) -> dict[str, Any]:
        if self.require("prompt", "quick_eval").kind == "prompt":
            return self.value
        template = self.value["prompt"]
        names = variables_of(template, self.value["cases"][0]["inputs"])
        variables: dict[str, Any] = {name: {} for name in names}
        return {"id": self.value["id"], "variables": variables, "template": template}


def read_file(path: Path, expected: Kind) -> Checked:
    if not path.is_file():
        raise LoopError(f"{path}: no such file")
    if path.stat().st_size > MAX_BYTES:
        raise LoopError(f"{path}: over the limit of {MAX_BYTES // 2**20} MiB")
    return read_bytes(str(path), path.read_bytes(), expected)


def read_bytes(name: str, data: bytes, expected: Kind) -> Checked:
    """`name` ends in the suffix that tells YAML from JSON."""
    source = hashlib.sha256(data).hexdigest()
    entry = recall("parsed", ascii(name))
    if entry is None or entry["source"] != source:
        kind, value = _parse(name, data, expected)
        entry = {"source": source, "kind": kind, "value": value}
        remember(entry, "parsed", ascii(name))
    return Checked(name, entry["kind"], entry["value"])


def _parse(name: str, data: bytes, expected: Kind) -> tuple[Kind, Any]:
    from loop.guard.evals.inputs.documents import parse_document
    from loop.guard.pins.specs import MODELS

    document = parse_document(Path(name), data)
    keys = document.value if isinstance(document.value, dict) else {}
    kind = next((kind for key, kind in _TELLING_KEYS.items() if key in keys), expected)
    document.parse(MODELS[kind])
    return kind, document.value
