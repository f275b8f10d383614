"""Chooses among an override, the workspace and a pin, in that order."""

from pathlib import Path
from typing import Any, NamedTuple

from loop.errors import LoopError
from loop.events import Watch
from loop.pins import packages
from loop.pins.found import Found, without_secrets
from loop.pins.reading import read_file
from loop.pins.workspace import project_root, prompt_file, prompt_paths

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


def find(wanted: Wanted, watch: Watch, *, workspace: bool = True, refresh: bool = False) -> Found:
    root = _root(wanted.manifest)
    local = prompt_file(root, wanted.prompt_id)
    source, file = ("override", wanted.override) if wanted.override else ("workspace", local)
    pin = wanted.pin and without_secrets(wanted.pin)
    if file and (workspace or wanted.override):
        prompt = _prompt_in_file(file, wanted.prompt_id)
        if pin:
            remedy = "" if wanted.override else "; --no-workspace (workspace=False) follows the pin"
            watch.notice(f"the {source} file {file} hides the pin {pin}{remedy}")
        hidden = {"hidden_pin": pin} if pin else {}
        return Found(prompt, {"source": source, "path": str(file)} | hidden)
    if wanted.pin and pin:
        from loop.pins.pinned import follow

        found = follow(wanted.pin, wanted.prompt_id, root, refresh, watch)
        return Found(found.prompt, {"source": "pin", "pin": pin} | found.provenance)
    unpinned = f"{wanted.manifest} gives it no pin" if wanted.manifest else "no pin was given"
    absent = (
        f"there is no {prompt_paths(wanted.prompt_id)[0]}" if workspace else "the workspace is off"
    )
    raise LoopError(f"no prompt {wanted.prompt_id}: {absent}, and {unpinned}")


def _root(manifest: Path | None) -> Path:
    """A manifest's own project comes first, so an application may start in any folder."""
    starts = [manifest.resolve().parent, Path.cwd()] if manifest else [Path.cwd()]
    return next(filter(None, map(project_root, starts)), Path.cwd())


def _prompt_in_file(file: Path, prompt_id: str) -> dict[str, Any]:
    document = read_file(file, "prompt")
    if document.kind in ("package", "artifact"):
        return packages.prompt_in(document, prompt_id).prompt
    return document.as_prompt()
