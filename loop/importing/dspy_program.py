"""A DSPy program as `program.save` writes it. It holds the result of a search, and not the seed."""

import json
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel

from loop.importing.search import ImportedCandidate, ImportedSearch


class _Signature(BaseModel):
    instructions: str


class _DspyPredictor(BaseModel):
    signature: _Signature
    demos: list[dict[str, Any]] = []

    @property
    def text(self) -> str:
        shown = [{k: v for k, v in demo.items() if k != "augmented"} for demo in self.demos]
        examples = [json.dumps(demo, ensure_ascii=False, default=str) for demo in shown]
        instructions = self.signature.instructions
        return "\n".join([instructions, "", "Examples:", *examples]) if examples else instructions


def predictors_in(state: Mapping[str, Any]) -> dict[str, Any]:
    """A lone predictor is saved without a name."""
    named = {"self": state} if "demos" in state else state
    return {k: v for k, v in named.items() if isinstance(v, Mapping) and "signature" in v}


def from_program(state: Mapping[str, Any], start_prompt: str) -> ImportedSearch:
    predictors = {k: _DspyPredictor.model_validate(v) for k, v in predictors_in(state).items()}
    program = ImportedCandidate({name: each.text for name, each in predictors.items()}, [0])
    return ImportedSearch(
        "DSPy",
        [ImportedCandidate({"prompt": start_prompt}), program],
        winner=1,
        examples=[demo for each in predictors.values() for demo in each.demos],
        notices=["A saved program does not hold its seed, so the baseline is the task's prompt."],
    )
