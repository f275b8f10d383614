"""The prompt that ships: resolving it in an application, and packaging it."""

import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from loop.atomic import write_atomically
from loop.errors import LoopError
from loop.evals.inputs.digest import digest_value
from loop.evals.inputs.template import render_all
from loop.events import Event, OnEvent, Watch
from loop.pins import packages, resolver
from loop.results import Result


class ResolvedPrompt(NamedTuple):
    """A pair, as the protocol has it: `template, metadata = loop.resolve(...)`."""

    template: Any
    metadata: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        return self._asdict()


@dataclass(frozen=True)
class PackageResult(Result):
    path: Path
    digest: str
    """The package's identity, which is also a pin."""
    prompts: list[str]


def resolve(
    prompt_id: str,
    ref_context: str | os.PathLike[str] | None = None,
    variables: Mapping[str, Any] | None = None,
    dataset_digest: str | None = None,
    harness_version: str | None = None,
    model_ids: Sequence[str] | None = None,
    *,
    pin: str | None = None,
    manifest: str | os.PathLike[str] | None = None,
    workspace: bool = True,
    refresh: bool = False,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
) -> ResolvedPrompt:
    """A prompt's template with `variables` filled in, and what is known of its origin.

    `ref_context` is a manifest's path, an override's path or a pin. An override comes first, then
    a file in the workspace (unless `workspace` is false), then the pin. A pin that is hidden, or
    answered from the cache for want of a network, is a warning, or a notice to `on_event`.
    """
    wanted = _wanted(prompt_id, ref_context, pin, manifest)
    notices: list[Event] = []
    watch = Watch(notices.append, cancel)
    found = resolver.find(wanted, watch, workspace=workspace, refresh=refresh)
    for notice in notices:
        if on_event:
            on_event(notice)
        else:
            warnings.warn(notice.message, stacklevel=2)
    metadata = {
        "prompt_digest": digest_value(found.prompt),
        "verification": "unverified",
        "model_ids": [*model_ids] if model_ids else wanted.model and [wanted.model],
        "dataset_digest": dataset_digest,
        "harness_version": harness_version,
        "provenance": found.provenance,
        "warnings": [notice.message for notice in notices],
    }
    template = render_all(found.prompt["template"], variables or {})
    return ResolvedPrompt(template, {key: value for key, value in metadata.items() if value})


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
    found = [resolver.find(resolver.Wanted(prompt_id), Watch()) for prompt_id in ids]
    if any(path.resolve() == Path(each.provenance["path"]).resolve() for each in found):
        raise LoopError(f"{path} is one of the prompts; choose another file for the package")
    prompts = [each.prompt for each in found]
    document = packages.build(prompts, name or prompts[0]["id"], version)
    packages.keep(document)
    write_atomically(path, packages.serialize(document))
    return PackageResult(path, digest_value(document), [prompt["id"] for prompt in prompts])


def _wanted(
    prompt_id: str,
    context: str | os.PathLike[str] | None,
    pin: str | None,
    manifest: str | os.PathLike[str] | None,
) -> resolver.Wanted:
    # An unset variable must not turn a pin off.
    if "" in (context, pin, manifest):
        raise LoopError("a pin or a manifest's path cannot be empty")
    if context and manifest:
        raise LoopError("give ref_context or manifest, not both")
    wanted = resolver.Wanted(prompt_id)
    if manifest:
        wanted = resolver.from_manifest(prompt_id, Path(manifest))
    elif context:
        wanted = resolver.from_context(prompt_id, os.fspath(context))
    return wanted._replace(pin=pin) if pin else wanted
