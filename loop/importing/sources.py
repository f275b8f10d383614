"""From whatever `loop import` is given to the search that it holds."""

import os
from collections.abc import Mapping
from pathlib import Path

from pydantic import ValidationError

from loop.errors import LoopError, explain
from loop.importing.dspy_program import from_program, predictors_in
from loop.importing.gepa_files import CANDIDATES_FILE, from_folder, from_result
from loop.importing.json_files import NO_PICKLES, read_json
from loop.importing.search import ImportedCandidate, ImportedSearch
from loop.runlog.reader import log_kind, read_log

_SOURCES = "a GEPA result as JSON, a GEPA run folder, or a DSPy program saved as JSON"


def read_search(source: object, start_prompt: str) -> ImportedSearch:
    """`start_prompt` is the seed of a source that has none."""
    name = os.fspath(source) if isinstance(source, str | os.PathLike) else "the source"
    try:
        if isinstance(source, str | os.PathLike):
            search = _from_path(Path(source), start_prompt)
        else:
            search = _from_fields(_fields_of(source), name, start_prompt)
    except ValidationError as error:
        raise LoopError(f"{name}: {explain(error)}") from None
    _check_numbers(search, name)
    return search


def _from_path(path: Path, start_prompt: str) -> ImportedSearch:
    if not path.is_dir():
        if log_kind(path) == "run":
            return _from_log(path)
        if path.name == CANDIDATES_FILE and isinstance(read_json(path), list):
            return from_folder(path.parent)
        return _from_fields(read_json(path), str(path), start_prompt)
    if (path / CANDIDATES_FILE).is_file():
        return from_folder(path)
    if any((path / name).exists() for name in ("gepa_state.bin", "program.pkl")):
        raise LoopError(f"{path} holds its run only as a pickle; {NO_PICKLES}")
    raise LoopError(f"{path} has no {CANDIDATES_FILE}; give {_SOURCES}")


def _fields_of(source: object) -> object:
    """Objects are known by what they offer, so that neither package is imported."""
    source = getattr(source, "detailed_results", source)
    for method in ("to_dict", "dump_state"):
        if callable(plain := getattr(source, method, None)):
            return plain()
    return source


def _from_fields(fields: object, name: str, start_prompt: str) -> ImportedSearch:
    if isinstance(fields, Mapping) and "candidates" in fields:
        return from_result(fields)
    if isinstance(fields, Mapping) and predictors_in(fields):
        return from_program(fields, start_prompt)
    raise LoopError(f"{name} holds no optimizer's run; give {_SOURCES}")


def _from_log(path: Path) -> ImportedSearch:
    """What a recorder left unfinished, or an earlier import, to be measured anew."""
    log = read_log(path)
    if not (log.metadata.optimizer and log.iterations):
        raise LoopError(f"{path} is a log of this program already; `loop report` reads it")
    candidates = [
        ImportedCandidate(
            step.parts or {"prompt": step.prompt},
            [] if step.parent is None else [step.parent, *step.other_parents],
            step.optimizer_score,
            step.optimizer_row_scores,
            step.proposer_request,
            step.agent_rationale,
            step.rejected_proposals,
        )
        for step in log.iterations
    ]
    summary, tuned_on = log.summary, log.metadata.tuned_on
    return ImportedSearch(
        log.metadata.optimizer,
        candidates,
        summary.best_iteration if summary else None,
        summary.rejected_proposals if summary else [],
        [*tuned_on.rows],
        tuned_on.is_complete,
    )


def _check_numbers(search: ImportedSearch, name: str) -> None:
    for number, candidate in enumerate(search.candidates):
        if not all(0 <= parent < number for parent in candidate.parents):
            raise LoopError(f"{name}: a parent of candidate {number} does not come before it")
    if search.winner is not None and not 0 <= search.winner < len(search.candidates):
        raise LoopError(f"{name}: there is no candidate {search.winner} to be the best")
