"""Resolving the prompt that ships. Applications import this, so it loads as little as it can."""

import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from loop.errors import LoopError
from loop.guard.evals.inputs.digest import digest_value
from loop.guard.pins import resolver
from loop.placeholders import fill_all


class ResolvedPrompt(NamedTuple):
    """A pair, as the protocol has it: `template, metadata = loop.resolve(...)`."""

    template: Any
    metadata: dict[str, Any]

    def to_dict(self) -> dict[str, Any]:
        return self._asdict()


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
) -> ResolvedPrompt:
    """A prompt's template with `variables` filled in, and what is known of its origin.

    `ref_context` is a manifest's path, an override's path or a pin. An override comes first, then
    a file in the workspace (unless `workspace` is false), then the pin. A pin that is hidden, or
    answered from the cache for want of a network, raises a `UserWarning`.
    """
    wanted = _wanted(prompt_id, ref_context, pin, manifest)
    found = resolver.find(wanted, workspace=workspace, refresh=refresh)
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
