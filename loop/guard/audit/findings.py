"""A prompt that was found, and the command that brings it under test."""

import re
import shlex
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple

Evidence = Literal["sdk_call", "wording"]
_SNIPPET_CHARS = 100
_CLASSIFIES = re.compile(r"classif|categori|\blabel|\btriage|\bsentiment|\bone of\b", re.IGNORECASE)
_INIT = "loop init DATA --text COLUMN --label COLUMN --prompt"


class PromptSighting(NamedTuple):
    path: Path
    line: int
    text: str
    evidence: Evidence


@dataclass(frozen=True)
class Finding:
    file: str
    line: int
    snippet: str
    evidence: Evidence
    """`sdk_call` if the text reaches a model's SDK; `wording` if it only reads like a prompt."""
    command: str
    advice: str
    versioned: bool = False


def describe(sighting: PromptSighting, root: Path) -> Finding:
    if not _CLASSIFIES.search(sighting.text):
        command = "loop scaffold"
        advice = "Move the prompt into the promptops/prompts/ that this writes, and add cases."
    elif sighting.path.suffix in (".txt", ".md"):
        command = f"{_INIT} {shlex.quote(str(sighting.path))}"
        advice = "DATA is a table of labelled examples."
    else:
        command = f"{_INIT} prompt.md"
        advice = "Save the prompt as prompt.md. DATA is a table of labelled examples."
    return Finding(
        file=sighting.path.relative_to(root).as_posix(),
        line=sighting.line,
        snippet=" ".join(sighting.text.split())[:_SNIPPET_CHARS].encode(errors="replace").decode(),
        evidence=sighting.evidence,
        command=command,
        advice=advice,
    )
