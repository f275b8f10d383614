"""GEPA's finished result, and the plain files of its run folder."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter

from loop.errors import LoopError
from loop.importing.json_files import read_json, read_limited
from loop.importing.search import GEPA, ImportedCandidate, ImportedSearch
from loop.runlog.records import Rejection

CANDIDATES_FILE = "candidates.json"
_Parts = Annotated[dict[str, str], Field(min_length=1)]
_Candidates = Annotated[list[_Parts], Field(min_length=1)]
_TREE_NODES = re.compile(r"^const NODES = (?=\[)", re.MULTILINE)


class _GepaResult(BaseModel):
    candidates: _Candidates
    parents: list[list[int | None]]
    val_aggregate_scores: list[float | None] = []
    val_subscores: list[dict[Any, float] | list[float]] = []
    best_idx: int | None = None


class _Minibatch(BaseModel):
    parent_idx: int | None = None
    subsample_ids: list[Any] = []
    subsample_scores: list[float] = []
    new_subsample_scores: list[float] | None = None

    @property
    def has_gained(self) -> bool:
        return sum(self.new_subsample_scores or ()) > sum(self.subsample_scores)

    @property
    def outcome(self) -> str:
        before, after = sum(self.subsample_scores), sum(self.new_subsample_scores or ())
        rows = len(self.subsample_scores)
        return f"On a minibatch of {rows} training rows, it scored {after:g} against {before:g}."


class _GepaRound(_Minibatch):
    selected_program_candidate: int | None = None
    tasks: list[_Minibatch] = []
    merged_entities: list[int] = []
    new_program_idx: int | None = None
    new_program_indices: list[int] = []
    evaluated_val_indices: list[Any] = []

    @property
    def added(self) -> list[int]:
        return self.new_program_indices or [*filter(None, [self.new_program_idx])]

    @property
    def proposals(self) -> list[_Minibatch]:
        """Those that gained come first. Older versions of GEPA log one, among the other keys."""
        own = self.model_copy(update={"parent_idx": self.selected_program_candidate})
        scored = [each for each in self.tasks or [own] if each.new_subsample_scores is not None]
        return sorted(scored, key=lambda each: not each.has_gained)


class _TreeNode(BaseModel):
    idx: int
    score: float
    role: str = ""


def from_result(fields: Mapping[str, Any]) -> ImportedSearch:
    """Of `GEPAResult.to_dict()`."""
    result = _GepaResult.model_validate(fields)
    if len(result.parents) != len(result.candidates):
        raise LoopError("parents: there is not one list of them for each candidate")
    candidates = [
        ImportedCandidate(parts, [parent for parent in parents if parent is not None])
        for parts, parents in zip(result.candidates, result.parents, strict=True)
    ]
    by_row = [dict(enumerate(x)) if isinstance(x, list) else x for x in result.val_subscores]
    for at, candidate in enumerate(candidates):
        overall = result.val_aggregate_scores[at : at + 1] or [None]
        candidate.set_scores(by_row[at] if at < len(by_row) else {}, overall[0])
    validated = max(map(len, by_row), default=0)
    return ImportedSearch(GEPA, candidates, result.best_idx, fewest_examples=validated)


def from_folder(folder: Path) -> ImportedSearch:
    listed = TypeAdapter(_Candidates).validate_python(read_json(folder / CANDIDATES_FILE))
    search = ImportedSearch(GEPA, [ImportedCandidate(parts) for parts in listed])
    if (trace := folder / "run_log.json").is_file():
        for each in TypeAdapter(list[_GepaRound]).validate_python(read_json(trace)):
            _add_round(search, each)
    nodes = _tree_nodes(folder / "candidate_tree.html")
    if [node.idx for node in nodes] == list(range(len(listed))):
        for node, candidate in zip(nodes, search.candidates, strict=True):
            candidate.set_scores({}, node.score)
        search.winner = next((node.idx for node in nodes if node.role == "Best"), None)
    return search


def _add_round(search: ImportedSearch, logged: _GepaRound) -> None:
    proposals, parents = logged.proposals, logged.merged_entities[:2]
    for lost in proposals[len(logged.added) :]:
        search.rejected.append(Rejection(reason=lost.outcome, stage="race"))
    if parents and not logged.added:
        search.rejected.append(
            Rejection(reason="The merge did not beat its parents.", stage="race")
        )
    for place, number in enumerate(logged.added):
        if not 0 < number < len(search.candidates):
            raise LoopError(f"run_log.json names candidate {number}, which {CANDIDATES_FILE} lacks")
        candidate = search.candidates[number]
        candidate.rejected, search.rejected = search.rejected, []
        parent = logged.selected_program_candidate
        if place < len(proposals):
            parent, candidate.rationale = proposals[place].parent_idx, proposals[place].outcome
        candidate.parents = parents or ([] if parent is None else [parent])
    places = [at + 1 for at in logged.subsample_ids if isinstance(at, int)]
    search.fewest_examples = max(search.fewest_examples, len(logged.evaluated_val_indices), *places)


def _tree_nodes(page: Path) -> list[_TreeNode]:
    """Outside the pickle, only the data in GEPA's own picture of the tree has the scores."""
    with suppress(LoopError, ValueError, RecursionError):
        text = read_limited(page)
        if found := _TREE_NODES.search(text):
            nodes, _ = json.JSONDecoder().raw_decode(text, found.end())
            return TypeAdapter(list[_TreeNode]).validate_python(nodes)
    return []
