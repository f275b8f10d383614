"""Reads another optimizer's run, never from a pickle, and finds which of a task's rows it saw."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, field, is_dataclass, replace
from math import isfinite
from pathlib import Path
from statistics import fmean
from typing import Annotated, Any

from pydantic import BaseModel, Field, TypeAdapter, ValidationError, model_validator

from loop.errors import LoopError, explain
from loop.inference.seen_rows import Exposure, quoted_rows, seen_rows
from loop.placeholders import as_text
from loop.runlog.fingerprints import exact_hash
from loop.runlog.prompts import joined
from loop.runlog.reader import RunLog, read_log
from loop.runlog.records import Rejection
from loop.runlog.setup import SeenRow, TunedOn
from loop.tables.duplicates import same_as
from loop.tables.reading import read_table
from loop.tables.table import column_key
from loop.tables.text_files import decode_file
from loop.task.classifier_setup import row_text
from loop.task.loading import Task
from loop.text import count, listing, text_key

GEPA = "GEPA"

_TABLE_NAME = re.compile(r"\S+\.(csv|tsv|jsonl?|xlsx|parquet|gz)")

# A table, a list of tables, or the examples themselves.
Seen = str | os.PathLike[str] | Iterable[Any]

MAX_BYTES = 256 * 2**20
NO_PICKLES = (
    "a pickle can run any code as it loads, so none is ever opened. Save GEPA's result with "
    "json.dump(result.to_dict(), file, default=str), or a DSPy program with "
    "program.save('program.json')"
)
_PICKLE_SUFFIXES = {".pkl", ".pickle", ".bin"}
CANDIDATES_FILE = "candidates.json"
_Parts = Annotated[dict[str, str], Field(min_length=1)]
_Candidates = Annotated[list[_Parts], Field(min_length=1)]
_TREE_NODES = re.compile(r"^const NODES = (?=\[)", re.MULTILINE)
_DECISION_WORDS = ("instructions", "criteria")
_SOURCES = "a GEPA result as JSON, a GEPA run folder, or a DSPy program saved as JSON"


@dataclass
class ImportedCandidate:
    """One prompt that the other optimizer tried."""

    parts: dict[str, str]
    parents: list[int] = field(default_factory=list)
    score: float | None = None
    """Its score by the optimizer's own metric, on its own validation rows."""
    row_scores: dict[str, float] = field(default_factory=dict)
    request: str | None = None
    """What its proposer was sent."""
    rationale: str | None = None
    rejected: list[Rejection] = field(default_factory=list)
    """The proposals that failed since the candidate before it."""

    @property
    def prompt(self) -> str:
        return joined(self.parts)

    def set_scores(self, by_row: Mapping[Any, float], overall: float | None = None) -> None:
        """Keep the scores, unless one of them is not a finite number, which a log cannot hold."""
        if by_row and all(map(isfinite, by_row.values())):
            self.row_scores = {str(row): float(score) for row, score in by_row.items()}
            self.score = fmean(self.row_scores.values())
        elif overall is not None and isfinite(overall):
            self.score = overall


@dataclass
class ImportedSearch:
    """Another optimizer's run, whatever it was read from."""

    optimizer: str
    candidates: list[ImportedCandidate]
    """The seed comes first, and each candidate comes after its parents."""
    winner: int | None = None
    """The index of the optimizer's choice. With `None`, the scores decide."""
    rejected: list[Rejection] = field(default_factory=list)
    """The proposals that failed after the last candidate."""
    examples: list[Any] = field(default_factory=list)
    """Rows that it is known to have seen, in the optimizer's own form."""
    logged: TunedOn = field(default_factory=TunedOn)
    """Where the source is a recorder's log, this says what it saw."""
    knows_examples: bool = False
    """The optimizer saw no rows but `examples`."""
    fewest_examples: int = 0
    """It saw at least so many, so a shorter list of them is not whole."""
    notices: list[str] = field(default_factory=list)


def examples_in(seen: Seen, task: Task) -> list[Any]:
    """Return the examples that `seen` gives, reading any tables that it names."""
    given = [seen] if isinstance(seen, str | os.PathLike) else list(seen)
    examples: list[Any] = []
    for each in given:
        if isinstance(each, os.PathLike) or each is seen or _names_a_file(each):
            examples += _table_examples(Path(each), task)
        else:
            examples.append(each)
    return examples


def exposure_of_search(search: ImportedSearch, task: Task, notices: list[str]) -> Exposure:
    shown = [row for example in search.examples for row in _as_rows(example, task)]
    own = [row for split in task.rows.values() for row in split]
    # Through the task's own rows, since only those say which group a text belongs to.
    matched = [row for row, at in zip(own, same_as(own, shown), strict=True) if at is not None]
    texts = [row.text for row in shown] + [each.prompt for each in search.candidates[1:]]
    matched += quoted_rows(task.rows["C"], texts)
    is_complete = search.knows_examples
    if is_complete and len(search.examples) < search.fewest_examples:
        is_complete = False
        notices.append(
            f"{search.optimizer} saw at least {count(search.fewest_examples, 'row')}, and only "
            f"{len(search.examples):,} are named: give its training and its validation rows"
        )
    known = {text_key(row.text) for row in own}
    foreign = [row for row in shown if text_key(row.text) not in known]
    is_public = is_complete and task.spec.data.public and not foreign
    exposure = Exposure(seen_rows(matched), is_complete, is_public) | Exposure(foreign)
    exposure = replace(exposure, held_out=exposure.unseen(task.rows["C"]))
    if logged := search.logged.fingerprints:
        texts_here = {exact_hash(row.text) for row in own}
        is_own = all(each.exact in texts_here for each in logged)
        exposure |= Exposure(is_public=is_own, fingerprints=logged, quotes=search.logged.quotes)
    return exposure.quoted_by(*(each.prompt for each in search.candidates))


def _names_a_file(given: object) -> bool:
    """Return whether an entry of a list is a file's name. A misspelt one is no row's text."""
    return isinstance(given, str) and bool(os.path.isfile(given) or _TABLE_NAME.fullmatch(given))  # noqa: PTH113


def _table_examples(path: Path, task: Task) -> list[dict[str, str]]:
    """Read a table of examples. One without texts would clear all of C, and is refused."""
    spec = task.spec
    table = read_table(path, spec.texts)
    places = [table.find(name) for name in spec.texts]  # A dotted path becomes a column.
    if spec.group_column:
        table.find(spec.group_column)
    if None not in places:
        has_texts = any(cells[at] for _, cells in table.rows for at in places if at is not None)
    else:
        texts = [cell for _, cells in table.rows for cell in cells]
        keys, own = set(map(text_key, texts)), [row for x in task.rows.values() for row in x]
        has_texts = any(text_key(row.text) in keys for row in own) or bool(quoted_rows(own, texts))
    if not has_texts:
        raise LoopError(
            f"{path} has no text in a column {listing(spec.texts)}, and no other column holds a "
            "row of the task"
        )
    return [dict(zip(table.header, cells, strict=False)) for _, cells in table.rows]


def _as_rows(example: Any, task: Task) -> list[SeenRow]:
    """Return an example as rows. If its keys are not the task's columns, any text in it counts."""
    if isinstance(example, SeenRow):
        return [example]
    example, spec = _plain(example), task.spec
    named = {column_key(str(k)): v for k, v in example.items()} if isinstance(example, dict) else {}
    given = named.get(column_key(spec.group_column or ""))
    group = None if given is None else text_key(str(given)) or None
    if all(isinstance(named.get(column_key(name)), str) for name in spec.texts):
        fields = {name: named[column_key(name)] for name in spec.texts}
        kept = fields if task.setup.text_columns else {}
        return [SeenRow(text=row_text(fields), fields=kept, group=group)]
    labels = {text_key(label) for axis in task.setup.axes.values() for label in axis.labels}
    texts = (text for text in _strings(example) if text_key(text) not in {*labels, ""})
    return [SeenRow(text=text, group=group) for text in dict.fromkeys(texts)]


def _plain(example: Any) -> Any:
    """Return an example as a dict where that is possible. A `dspy.Example` only has `items`."""
    if callable(getattr(example, "items", None)):
        return dict(example.items())
    if is_dataclass(example) and not isinstance(example, type):
        return asdict(example)
    return getattr(example, "__dict__", example)


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_limited(path))
    except (ValueError, RecursionError) as error:
        raise LoopError(f"{path} is not JSON: {error}") from None


def read_limited(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise LoopError(f"{path} is over the limit of {MAX_BYTES // 2**20} MiB")
        content = path.read_bytes()
    except OSError as error:
        raise LoopError(f"cannot read {path}: {error.strerror}") from None
    if path.suffix.lower() in _PICKLE_SUFFIXES or content.startswith(b"\x80"):
        raise LoopError(f"{path} is a pickle; {NO_PICKLES}")
    return decode_file(path, content).text


class _SignatureField(BaseModel):
    prefix: str = ""
    description: str = ""


class _Signature(BaseModel):
    instructions: str
    fields: list[_SignatureField] = []


class _DspyPredictor(BaseModel):
    signature: _Signature
    demos: list[dict[str, Any]] = []
    fields: dict[str, dict[str, Any]] = {}
    """By output, these are the words that define a decision, and the numbers that tune it."""

    @model_validator(mode="before")
    @classmethod
    def _from_older_versions(cls, saved: Any) -> Any:
        """A chain of thought used its extended signature. In 2024, only two texts were saved."""
        for name in ("extended_signature", "signature"):
            if saved.get(name):
                return {**saved, "signature": saved[name]}
            if (instructions := saved.get(f"{name}_instructions")) is not None:
                return {**saved, "signature": {"instructions": instructions}}
        return saved

    @property
    def text(self) -> str:
        """Returns all the words that the predictor gives its model, as one prompt."""
        described = [
            f"{each.prefix} {each.description}".strip()
            for each in self.signature.fields
            if each.description and not each.description.startswith("${")  # DSPy's own filler.
        ]
        described += [
            f"{name}: {as_text(settings[key])}"
            for name, settings in self.fields.items()
            for key in _DECISION_WORDS
            if settings.get(key)
        ]
        shown = [{k: v for k, v in demo.items() if k != "augmented"} for demo in self.demos]
        examples = [json.dumps(demo, ensure_ascii=False, default=str) for demo in shown]
        lines = [self.signature.instructions]
        for heading, block in (("Fields:", described), ("Examples:", examples)):
            lines += ["", heading, *block] if block else []
        return "\n".join(lines)


def predictors_in(state: Mapping[str, Any]) -> dict[str, Any]:
    """Finds a saved program's predictors by name. A lone one is saved without a name."""
    named = {"self": state} if isinstance(state.get("demos"), list) else state
    return {
        name: saved
        for name, saved in named.items()
        if isinstance(saved, Mapping) and saved.keys() & {"signature", "signature_instructions"}
    }


def from_program(state: Mapping[str, Any], start_prompt: str) -> ImportedSearch:
    """Reads a program as `program.save` writes it, and says what a prompt cannot hold of it."""
    predictors = {k: _DspyPredictor.model_validate(v) for k, v in predictors_in(state).items()}
    program = ImportedCandidate({name: each.text for name, each in predictors.items()}, [0])
    notices = ["A saved program does not hold its seed, so the baseline is the task's prompt."]
    if any("signature" not in saved for saved in predictors_in(state).values()):
        notices.append(
            "This older form of saved program does not hold its fields' descriptions, so any "
            "that it had are missing from the imported prompt."
        )
    decisions = [settings for each in predictors.values() for settings in each.fields.values()]
    if tuned := sorted({key for each in decisions for key in each} - {*_DECISION_WORDS}):
        notices.append(
            f"The program's decision settings ({', '.join(tuned)}), which ReAnchor fits, are not "
            "part of a prompt, so it is measured without them. To measure the whole program, give "
            "a function that calls it as the model."
        )
    return ImportedSearch(
        "DSPy",
        [ImportedCandidate({"prompt": start_prompt}), program],
        winner=1,
        examples=[demo for each in predictors.values() for demo in each.demos],
        notices=notices,
    )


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
        """Lists the scored proposals, winners first. Older GEPA logs one, among the other keys."""
        own = self.model_copy(update={"parent_idx": self.selected_program_candidate})
        scored = [each for each in self.tasks or [own] if each.new_subsample_scores is not None]
        return sorted(scored, key=lambda each: not each.has_gained)


class _TreeNode(BaseModel):
    idx: int
    score: float
    role: str = ""


def from_result(fields: Mapping[str, Any]) -> ImportedSearch:
    """Reads the fields of `GEPAResult.to_dict()`."""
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
    """Reads the plain files of a GEPA run folder."""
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
    """Reads the scores from GEPA's picture of the tree. Only the pickle has them otherwise."""
    with suppress(LoopError, ValueError, RecursionError):
        text = read_limited(page)
        if found := _TREE_NODES.search(text):
            nodes, _ = json.JSONDecoder().raw_decode(text, found.end())
            return TypeAdapter(list[_TreeNode]).validate_python(nodes)
    return []


def read_search(source: object, start_prompt: str) -> ImportedSearch:
    """Reads a path or an object. `start_prompt` is the seed of a source that has none."""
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
        if RunLog.is_in(path):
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
    """Turns a result or a program into plain data, without importing either package."""
    source = getattr(source, "detailed_results", source)
    for method in ("to_dict", "dump_state"):
        if callable(plain := getattr(source, method, None)):
            return plain()
    return source


def _from_fields(fields: object, name: str, start_prompt: str) -> ImportedSearch:
    # A predictor may have any name, even that of a key in GEPA's result.
    if isinstance(fields, Mapping) and predictors_in(fields):
        return from_program(fields, start_prompt)
    if isinstance(fields, Mapping) and "candidates" in fields:
        return from_result(fields)
    raise LoopError(f"{name} holds no optimizer's run; give {_SOURCES}")


def _from_log(path: Path) -> ImportedSearch:
    """Reads what a recorder left unfinished, or an earlier import, to measure it anew."""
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
        tuned_on,
        tuned_on.is_complete,
    )


def _check_numbers(search: ImportedSearch, name: str) -> None:
    for number, candidate in enumerate(search.candidates):
        if not all(0 <= parent < number for parent in candidate.parents):
            raise LoopError(f"{name}: a parent of candidate {number} does not come before it")
    if search.winner is not None and not 0 <= search.winner < len(search.candidates):
        raise LoopError(f"{name}: there is no candidate {search.winner} to be the best")
