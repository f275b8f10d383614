"""Finds the secrets that an adapter wrote into a run's files."""

import mmap
import os
from collections.abc import Iterable
from pathlib import Path

from loop.guard.evals.evidence.admission import Evidence
from loop.guard.evals.inputs.request import REQUEST_FILE
from loop.redaction import known_secrets


def secrets_in_evidence(evidence: Evidence, of_entrypoint: Iterable[str] = ()) -> list[str]:
    """Their variables' names. What the user's own prompt and cases hold is no secret."""
    names = dict.fromkeys(of_entrypoint, "a secret of its entrypoint") | dict(known_secrets())
    sought = names.keys() - _held_in(evidence.folder / REQUEST_FILE, names)
    found = (_held_in(evidence.folder / file, sought) for file in evidence.files)
    return sorted({names[secret] for secrets in found for secret in secrets})


def _held_in(path: Path, secrets: Iterable[str]) -> set[str]:
    if path.stat().st_size == 0:
        return set()
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return {secret for secret in secrets if content.find(os.fsencode(secret)) >= 0}
