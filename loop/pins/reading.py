"""Reads and checks prompts, manifests and packages, and keeps the cache and the package store.

Loading the YAML parser and the schemas takes longer than an application may wait. So the checked
content is cached, and they load only for bytes that have not been seen.
"""

import hashlib
import json
import os
import re
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any, Literal, NamedTuple

from loop.errors import LoopError
from loop.evals.inputs.digest import digest_value
from loop.installation import cache_folder
from loop.outputs import ANYTHING, OutputError, write_file
from loop.placeholders import variables_of

_FORMAT = 1

_SUFFIXES = (".yaml", ".yml", ".json")

_REGISTRIES = {
    "github-release": (("LOOP_GITHUB_URL", "GITHUB_API_URL"), "https://api.github.com"),
    "npm": (
        ("LOOP_NPM_URL", "npm_config_registry", "NPM_CONFIG_REGISTRY"),
        "https://registry.npmjs.org",
    ),
    "pypi": (("LOOP_PYPI_URL",), "https://pypi.org"),
}
REMOTE_PREFIXES = ("git+", "https://", "http://", "oci://", *(f"{name}:" for name in _REGISTRIES))

Kind = Literal["prompt", "quick_eval", "manifest", "package", "artifact"]
MAX_BYTES = 32 * 2**20
_TELLING_KEYS: dict[str, Kind] = {
    "template": "prompt",
    "specs": "package",
    "package_digest": "artifact",
    "prompts": "manifest",
    "cases": "quick_eval",
}


class Found(NamedTuple):
    """A prompt, and where it came from."""

    prompt: dict[str, Any]
    provenance: dict[str, str]
    fixed: bool = True
    """It is false if the pin may mean something else tomorrow, as a branch or a range does."""
    warning: str | None = None


class Unreachable(LoopError):
    """The pin's host gave no answer, so the last one may stand in."""


def recall(*key: str) -> Any:
    """Returns a cached value, or `None` if it is absent or does not match its digest."""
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


def project_root(start: Path) -> Path | None:
    """Returns the nearest folder that has a promptops/ or is a repository's root."""
    marks = ("promptops", ".git")
    folders = (start, *start.parents)
    return next((f for f in folders if any((f / mark).exists() for mark in marks)), None)


def prompt_paths(prompt_id: str) -> list[str]:
    """Lists where a prompt may be, from the project's root, in the order in which to try."""
    name = PurePosixPath(prompt_id)
    escapes = name.is_absolute() or ".." in name.parts or "\\" in prompt_id
    if escapes or not name.parts or not prompt_id.isprintable():
        raise LoopError(f"{prompt_id!r} is not a prompt's id")
    stems = (f"prompts/{name}", f"prompts/{name}/prompt", f"evals/{name}")
    return [f"promptops/{stem}{suffix}" for stem in stems for suffix in _SUFFIXES]


def prompt_file(root: Path, prompt_id: str) -> Path | None:
    return next((root / path for path in prompt_paths(prompt_id) if (root / path).is_file()), None)


def base_url(pin: str) -> str:
    """Returns the address of a pin's registry or its mirror, or `""` if the pin names a host."""
    variables, default = _REGISTRIES.get(pin.partition(":")[0], ((), ""))
    return next(filter(None, map(os.environ.get, variables)), default).rstrip("/")


class Checked(NamedTuple):
    """A document that fits the schema of its kind."""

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
    """Parses and checks a document. `name` ends in the suffix that tells YAML from JSON."""
    source = hashlib.sha256(data).hexdigest()
    entry = recall("parsed", ascii(name))
    if entry is None or entry["source"] != source:
        kind, value = _parse(name, data, expected)
        entry = {"source": source, "kind": kind, "value": value}
        remember(entry, "parsed", ascii(name))
    return Checked(name, entry["kind"], entry["value"])


def _parse(name: str, data: bytes, expected: Kind) -> tuple[Kind, Any]:
    from loop.evals.inputs.documents import parse_document
    from loop.evals.inputs.specs import SHIPPED_SCHEMAS

    document = parse_document(Path(name), data)
    keys = document.value if isinstance(document.value, dict) else {}
    kind = next((kind for key, kind in _TELLING_KEYS.items() if key in keys), expected)
    document.parse(SHIPPED_SCHEMAS[kind])
    return kind, document.value


def serialize(package: dict[str, Any]) -> bytes:
    return (json.dumps(package, ensure_ascii=False, indent=2) + "\n").encode()


def keep(package: dict[str, Any]) -> None:
    """Puts a package in the store, under its digest."""
    name = digest_value(package).replace(":", "_")
    write_file(_store() / f"{name}.json", serialize(package), replaces=ANYTHING)


def stored(digest: str) -> Checked:
    """Reads a package from the store, from any file that has the digest's hex in its name."""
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
    """Finds a prompt in a document. An artifact only points at a package in the store."""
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
