"""Chooses among an override, the workspace and a pin, in that order."""

from pathlib import Path
from typing import Any, NamedTuple

from loop.errors import LoopError
from loop.guard.pins import packages, pinned
from loop.guard.pins.found import Found, without_secrets
from loop.guard.pins.reading import read_file
from loop.guard.pins.workspace import project_root, prompt_file, prompt_paths

_FILE_SUFFIXES = (".yaml", ".yml", ".json")


class Wanted(NamedTuple):
    prompt_id: str
    pin: str | None = None
    override: Path | None = None
    model: str | None = None
    manifest: Path | None = None


def from_context(prompt_id: str, context: str) -> Wanted:
    """The context is a manifest's path, an override's path, or else a pin."""
    is_url = "://" in context or context.startswith("git+")
    if is_url or not context.lower().endswith(_FILE_SUFFIXES):
        return Wanted(prompt_id, pin=context)
    if read_file(Path(context), "prompt").kind == "manifest":
        return from_manifest(prompt_id, Path(context))
    return Wanted(prompt_id, override=Path(context))


def from_manifest(alias: str, path: Path) -> Wanted:
    manifest = read_file(path, "manifest").require("manifest").value
    stated = manifest["prompts"].get(alias, {"id": alias})
    entry: dict[str, Any] = manifest.get("defaults", {}) | {
        key: value for key, value in stated.items() if value is not None
    }
    if entry.get("require_verification"):
        raise LoopError(
            f"{path} requires verification of {alias}, and signatures are not supported; "
            "pin a commit or a digest instead"
        )
    override = None
    if "override" in entry:
        beside_manifest = path.parent / entry["override"]
        override = beside_manifest if beside_manifest.exists() else Path(entry["override"])
    return Wanted(entry["id"], entry.get("pin"), override, entry.get("model"), path)


def find(wanted: Wanted, *, workspace: bool = True, refresh: bool = False) -> Found:
    root = _root(wanted.manifest)
    local = prompt_file(root, wanted.prompt_id)
    if wanted.override:
        return _from_file("override", wanted.override, wanted)
    if local and workspace:
        return _from_file("workspace", local, wanted)
    if wanted.pin:
        found = pinned.follow(wanted.pin, wanted.prompt_id, root, refresh)
        origin = {"source": "pin", "pin": without_secrets(wanted.pin)}
        return found._replace(provenance=origin | found.provenance)
    unpinned = f"{wanted.manifest} gives it no pin" if wanted.manifest else "no pin was given"
    usual_file = prompt_paths(wanted.prompt_id)[0]
    absent = f"there is no {usual_file}" if workspace else "the workspace is off"
    raise LoopError(f"no prompt {wanted.prompt_id}: {absent}, and {unpinned}")


def _from_file(source: str, file: Path, wanted: Wanted) -> Found:
    prompt = _prompt_in_file(file, wanted.prompt_id)
    origin = {"source": source, "path": str(file)}
    if wanted.pin is None:
        return Found(prompt, origin)
    pin = without_secrets(wanted.pin)
    remedy = "" if wanted.override else "; --no-workspace (workspace=False) follows the pin"
    warning = f"the {source} file {file} hides the pin {pin}{remedy}"
    return Found(prompt, origin | {"hidden_pin": pin}, warning=warning)


def _root(manifest: Path | None) -> Path:
    """A manifest's own project comes first, so an application may start in any folder."""
    starts = [manifest.resolve().parent, Path.cwd()] if manifest else [Path.cwd()]
    return next(filter(None, map(project_root, starts)), Path.cwd())


def _prompt_in_file(file: Path, prompt_id: str) -> dict[str, Any]:
    document = read_file(file, "prompt")
    if document.kind in ("package", "artifact"):
        return packages.prompt_in(document, prompt_id).prompt
    return document.as_prompt()
