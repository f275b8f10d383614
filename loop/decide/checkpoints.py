"""Keeps the answers of the user's own function until the work is done. No cache holds them."""

import hashlib
import json
import shutil
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import asdict, astuple
from pathlib import Path

from loop.atomic import write_atomically
from loop.decide.contenders import Entrant
from loop.events import Callbacks
from loop.folders import cache_folder
from loop.models.classifier import Answer, Classifier
from loop.models.function import FunctionModel
from loop.runlog.items import Item


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


class Checkpoints:
    def __init__(self, job: str) -> None:
        self.folder: Path = cache_folder() / "unfinished" / digest(job)
        # Two closures over different values share a fingerprint, but not a turn.
        self._turn = 0

    def answers(
        self, entrant: Entrant, items: Sequence[Item], classifier: Classifier, callbacks: Callbacks
    ) -> list[Answer]:
        if not isinstance(entrant.model, FunctionModel):
            return classifier.classify(entrant.prompt, items, callbacks.advance)
        self._turn += 1
        asked = entrant.source, entrant.prompt, entrant.model.fingerprint, [*map(astuple, items)]
        file = self.folder / f"{digest(self._turn, *asked)}.json"
        with suppress(OSError, ValueError):
            answers = [Answer(**fields) for fields in json.loads(file.read_bytes())]
            callbacks.advance(len(items))
            return answers
        answers = classifier.classify(entrant.prompt, items, callbacks.advance)
        write_atomically(file, json.dumps([*map(asdict, answers)]).encode(), private=True)
        return answers

    def discard(self) -> None:
        shutil.rmtree(self.folder, ignore_errors=True)
