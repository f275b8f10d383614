"""Resolves the prompt that ships: an override first, then the workspace, then a pin.

Applications import this, so the modules that run git or reach the network load only when the cache
cannot answer. A fixed remote pin is fetched only once.
"""

import os
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from loop.errors import LoopError
from loop.evals.inputs.digest import digest_value
from loop.options import AnyPath, Argument, Option
from loop.outputs import OutputError
from loop.pins.reading import (
    REMOTE_PREFIXES,
    Found,
    Unreachable,
    base_url,
    keep,
    project_root,
    prompt_file,
    prompt_in,
    prompt_paths,
    read_bytes,
    read_file,
    recall,
    remember,
    stored,
)
from loop.placeholders import fill_all
from loop.redaction import without_secrets

_FILE_SUFFIXES = (".yaml", ".yml", ".json")

_PINS = (
    "A commit, tag or branch, semver:RANGE, git+URL#REF, sha256:HEX, a package's file or https "
    "URL, github-release:, oci://, npm: or pypi:."
)


def follow(pin: str, prompt_id: str, root: Path, refresh: bool) -> Found:
    """Follows a pin of any kind to its prompt."""
    if not pin.isprintable():
        raise LoopError(f"{without_secrets(pin)!r} is not a pin")
    if pin.startswith("sha256:"):
        return prompt_in(stored(pin), prompt_id)
    if pin.startswith(REMOTE_PREFIXES):
        return _remote(pin, prompt_id, refresh)
    if pin.endswith(".json"):
        return prompt_in(read_file(root / pin, "package"), prompt_id)
    from loop.pins.git import from_local

    return from_local(root, pin, prompt_id)


def _remote(pin: str, prompt_id: str, refresh: bool) -> Found:
    is_relative_path = pin.startswith("git+") and ":" not in pin.partition("#")[0]
    key = ("pin", ascii(Path.cwd()) if is_relative_path else base_url(pin), pin, prompt_id)
    entry = None if refresh else recall(*key)
    last = Found(*entry) if entry else None
    if last and last.fixed:
        return last
    try:
        found = (
            _in_git(pin, prompt_id, last) if pin.startswith("git+") else _packaged(pin, prompt_id)
        )
    except Unreachable as error:
        if last is None:
            raise
        return last._replace(warning=f"{error}; using what the pin gave last time")
    remember([*found], *key)
    return found


def _in_git(pin: str, prompt_id: str, last: Found | None) -> Found:
    from loop.pins.git import from_remote

    url, _, ref = pin.removeprefix("git+").partition("#")
    return from_remote(url, ref or "HEAD", prompt_id, last)


def _packaged(pin: str, prompt_id: str) -> Found:
    from loop.pins.registries import fetch

    address, _, digest = pin.partition("#")
    fetched = fetch(address)
    document = read_bytes(without_secrets(address), fetched.document, "package")
    found = prompt_in(document, prompt_id)
    actual = found.provenance["package_digest"]
    if digest and digest != actual:
        raise LoopError(f"{document.name} has the digest {actual}, not {digest}")
    if document.kind == "package":
        with suppress(OutputError):
            keep(document.value)
    version = {"version": fetched.version} if fetched.version else {}
    return Found(found.prompt, found.provenance | version, fetched.fixed or bool(digest))


class Wanted(NamedTuple):
    """What a caller or a manifest says about the prompt to resolve."""

    prompt_id: str
    pin: str | None = None
    override: Path | None = None
    model: str | None = None
    manifest: Path | None = None


def from_context(prompt_id: str, context: str) -> Wanted:
    """Interprets a context as a manifest's path, an override's path, or else a pin."""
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
        found = follow(wanted.pin, wanted.prompt_id, root, refresh)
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
    """Finds the project.

    A manifest's own comes first, so an application may start in any folder.
    """
    starts = [manifest.resolve().parent, Path.cwd()] if manifest else [Path.cwd()]
    return next(filter(None, map(project_root, starts)), Path.cwd())


def _prompt_in_file(file: Path, prompt_id: str) -> dict[str, Any]:
    document = read_file(file, "prompt")
    if document.kind in ("package", "artifact"):
        return prompt_in(document, prompt_id).prompt
    return document.as_prompt()


class ResolvedPrompt(NamedTuple):
    """A template and its metadata, which unpack as `template, metadata = loop.resolve(...)`."""

    template: Any
    metadata: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        return self._asdict()


def resolve(
    prompt_id: Annotated[str, Argument("A prompt's id, or its alias in the manifest.", "ID")],
    ref_context: AnyPath | None = None,
    variables: Mapping[str, Any] | None = None,
    dataset_digest: str | None = None,
    harness_version: str | None = None,
    model_ids: Sequence[str] | None = None,
    *,
    pin: Annotated[str | None, Option(_PINS, "REF")] = None,
    manifest: Annotated[AnyPath | None, Option("A consumption manifest.", "FILE")] = None,
    workspace: Annotated[
        bool,
        Option(
            "Whether a file in promptops/ comes before the pin.", flag="--workspace/--no-workspace"
        ),
    ] = True,
    refresh: Annotated[bool, Option("Fetch the pin again.")] = False,
) -> ResolvedPrompt:
    """Give the version of a prompt that an application would get.

    The result is the template with `variables` filled in, and what is known of its origin.
    `ref_context` is a manifest's path, an override's path or a pin. An override comes first, then
    a file in the workspace (unless `workspace` is false), then the pin. A pin that is hidden, or
    answered from the cache for want of a network, raises a `UserWarning`.
    """
    wanted = _wanted(prompt_id, ref_context, pin, manifest)
    found = find(wanted, workspace=workspace, refresh=refresh)
    if found.warning:
        warnings.warn(found.warning, stacklevel=2)
    metadata = {
        "prompt_digest": digest_value(found.prompt),
        "verification": "unverified",
        "model_ids": [*model_ids] if model_ids else wanted.model and [wanted.model],
        "dataset_digest": dataset_digest,
        "harness_version": harness_version,
        "provenance": found.provenance,
        "warnings": found.warning and [found.warning],
    }
    template = fill_all(found.prompt["template"], variables or {})
    return ResolvedPrompt(template, {key: value for key, value in metadata.items() if value})


def _wanted(
    prompt_id: str,
    context: str | os.PathLike[str] | None,
    pin: str | None,
    manifest: str | os.PathLike[str] | None,
) -> Wanted:
    # An unset variable must not turn a pin off.
    if "" in (context, pin, manifest):
        raise LoopError("a pin or a manifest's path cannot be empty")
    if context and manifest:
        raise LoopError("give ref_context or manifest, not both")
    wanted = Wanted(prompt_id)
    if manifest:
        wanted = from_manifest(prompt_id, Path(manifest))
    elif context:
        wanted = from_context(prompt_id, os.fspath(context))
    return wanted._replace(pin=pin) if pin else wanted
