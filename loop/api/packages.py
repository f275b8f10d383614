"""Packaging prompts, so that they can be published and pinned by digest."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from loop.errors import LoopError
from loop.guard.evals.inputs.digest import digest_value
from loop.guard.pins import packages, resolver
from loop.outputs import check_output, write_file
from loop.results import Result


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
    check_output(path, replaces=packages.PACKAGE)
    found = [resolver.find(resolver.Wanted(prompt_id)) for prompt_id in ids]
    prompts = [each.prompt for each in found]
    document = packages.build(prompts, name or prompts[0]["id"], version)
    packages.keep(document)
    write_file(path, packages.serialize(document), replaces=packages.PACKAGE)
    return PackageResult(path, digest_value(document), [prompt["id"] for prompt in prompts])
