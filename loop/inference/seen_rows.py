"""The rows that a prompt was fitted to or chosen on, as far as its own log tells.

Recognizes a tuned prompt by its text, once it has left its log as a plain file.

Each run that this user makes, exports or keeps beside their work has an entry in the cache
folder. The entry outlives the log.

Keeps the rows that a prompt has seen out of every test of it.
"""

import hashlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from loop.errors import LoopError
from loop.installation import cache_folder
from loop.outputs import ANYTHING, write_file
from loop.runlog.derived import split_hash
from loop.runlog.reader import ComparisonLog, RunLog, read_log
from loop.runlog.records import Row, RunMetadata
from loop.runlog.setup import SeenRow, TunedOn
from loop.tables.duplicates import AnyRow, cluster, group_names, same_as
from loop.task.splits import COPIES
from loop.text import count, text_key, words

R = TypeVar("R", bound=AnyRow)
# Rows that are this few wordings, each filled in this often, are all near-duplicates.
_FEW_WORDINGS, _FILLINGS = 20, 3


# A winner that was edited by hand still has this share of the phrases that its run added.
_KEPT_SHARE = 0.5
_FEWEST_PHRASES = 5
_PHRASE_WORDS = 3


# Where the cache folder cannot be written, the rows of the logs at hand are kept here.
_Rows = dict[str, TunedOn]


_FROM = "to keep its held-out rows, continue its log with --from, and add any with --add"


@dataclass(frozen=True)
class Exposure:
    rows: list[SeenRow] = field(default_factory=list)
    is_complete: bool = True
    """False where another optimizer saw rows that nobody has named."""
    is_public: bool = True
    """All of them are from the own files of public tasks."""
    seed: int | None = None
    """Of the splits that it was tuned on."""

    @classmethod
    def logged(cls, tuned_on: TunedOn, is_public: bool) -> "Exposure":
        return Exposure() if tuned_on == TunedOn() else cls(**dict(tuned_on), is_public=is_public)

    def __or__(self, other: "Exposure") -> "Exposure":
        rows = {(row.text, row.group): row for row in (*self.rows, *other.rows)}
        return Exposure(
            list(rows.values()),
            self.is_complete and other.is_complete,
            self.is_public and other.is_public,
            other.seed if self.seed is None else self.seed,
        )

    @property
    def record(self) -> TunedOn:
        return TunedOn(rows=self.rows, is_complete=self.is_complete)

    def unseen(self, rows: Sequence[R]) -> list[R]:
        """Those that repeat none of its rows, nearly or exactly, and share no group with one."""
        twins = same_as(rows, self.rows)
        kept = [row for row, twin in zip(rows, twins, strict=True) if twin is None]
        if kept or not self._is_few_wordings():
            return kept
        # No split can keep such wordings apart, so the task's own splits go by the exact text.
        texts = {text_key(row.text) for row in self.rows}
        groups = {name for row in self.rows for name in _own_groups(row)}
        unrelated = (row for row in rows if groups.isdisjoint(_own_groups(row)))
        return [row for row in unrelated if text_key(row.text) not in texts]

    def _is_few_wordings(self) -> bool:
        wordings = len(set(cluster(self.rows)))
        texts = len({text_key(row.text) for row in self.rows})
        return wordings <= _FEW_WORDINGS and texts >= _FILLINGS * wordings


def _own_groups(row: AnyRow) -> list[str]:
    return [name for name in group_names(row.group) if not name.startswith(COPIES)]


def seen_rows(rows: Iterable[Row]) -> list[SeenRow]:
    return [SeenRow(text=row.text, fields=row.fields, group=row.group) for row in rows]


def logged_exposure(log: RunLog, iteration: int) -> Exposure:
    metadata = log.metadata
    earlier = Exposure.logged(metadata.tuned_on, metadata.public)
    # A later round keeps its ancestors' rows in their splits, so its baseline has seen A and B.
    is_tuned = iteration > 0 or any(run.best_iteration for run in metadata.ancestors)
    if not is_tuned or (metadata.optimizer and earlier.is_complete):
        return earlier
    splits = metadata.rows or {}
    own = seen_rows([*splits.get("A", ()), *splits.get("B", ())])
    return Exposure(own, bool(splits), metadata.public, metadata.seed) | earlier


class _TunedRun(BaseModel):
    prompts: set[str] = set()
    """A digest of each prompt that the run tuned."""
    added: set[int] = set()
    """A checksum of each phrase that the winner has and the start prompt lacks."""
    rows: str = ""
    """The name of the file with the rows. Runs on the same splits share one."""
    is_public: bool = False
    seed: int | None = None


def remember(log: RunLog) -> None:
    _add(log, {})


def recall(prompt: str, near: Iterable[Path]) -> Exposure:
    """What the runs that made this prompt have seen. Logs in the folders `near` are read too."""
    at_hand: _Rows = {}
    entries = [*_stored_entries(), *_new_entries(near, at_hand)]
    digest = _digest(text_key(prompt))
    found = [entry for entry in entries if digest in entry.prompts] or _nearest(prompt, entries)
    exposure = Exposure()
    for entry in {(entry.rows, entry.is_public): entry for entry in found}.values():
        tuned_on = at_hand.get(entry.rows) or _stored_rows(entry.rows)
        exposure |= Exposure(**dict(tuned_on), is_public=entry.is_public, seed=entry.seed)
    return exposure


def _nearest(prompt: str, entries: list[_TunedRun]) -> list[_TunedRun]:
    """Only the closest: runs on one task add much the same words."""
    phrases = _phrases(prompt)
    telling = [entry for entry in entries if len(entry.added) >= _FEWEST_PHRASES]
    kept = [len(entry.added & phrases) / len(entry.added) for entry in telling]
    least = max([_KEPT_SHARE, *kept])
    return [entry for entry, share in zip(telling, kept, strict=True) if share >= least]


def _add(log: RunLog, at_hand: _Rows) -> _TunedRun:
    entry = _TunedRun()
    # While a run waits, its proposer may be reading this machine's files.
    if len(log.iterations) > 1 and not (log.is_mock or log.waiting_request):
        start, exposure = log.metadata.start_prompt, logged_exposure(log, 1)
        winner = log.iterations[log.best]
        shown = [row.text for row in log.metadata.rows_of_a(winner.examples)]
        rows = exposure.record.model_dump_json()
        entry = _TunedRun(
            prompts={_digest(text_key(step.prompt)) for step in log.iterations}
            - {_digest(text_key(start))},
            added=_phrases(winner.prompt).union(*map(_phrases, shown)) - _phrases(start),
            rows=_digest(rows),
            is_public=exposure.is_public,
            seed=exposure.seed,
        )
        at_hand[entry.rows] = exposure.record
        if not _rows_file(entry.rows).is_file():
            _store(_rows_file(entry.rows), rows)
    _store(_entry_file(log.path), entry.model_dump_json())
    return entry


def _new_entries(near: Iterable[Path], at_hand: _Rows) -> Iterator[_TunedRun]:
    folders = {folder.resolve() for each in (*near, Path()) for folder in (each, each / "runs")}
    for path in sorted(path for folder in folders for path in folder.glob("*.jsonl")):
        with suppress(LoopError, OSError):
            if path.is_file() and not _entry_file(path).exists() and RunLog.is_in(path):
                yield _add(read_log(path), at_hand)


def _stored_entries() -> Iterator[_TunedRun]:
    for path in sorted(_folder().glob("*.json")):
        with suppress(OSError, ValidationError):
            yield _TunedRun.model_validate_json(path.read_bytes())


def _stored_rows(name: str) -> TunedOn:
    try:
        return TunedOn.model_validate_json(_rows_file(name).read_bytes())
    except (OSError, ValidationError):
        return TunedOn(is_complete=False)


def _store(path: Path, text: str) -> None:
    with suppress(LoopError):
        write_file(path, text, replaces=ANYTHING, private=True)


def _folder() -> Path:
    return cache_folder() / "tuned-prompts"


def _entry_file(log: Path) -> Path:
    """A log that has grown is read again."""
    state = log.stat()
    return _folder() / f"{_digest(f'{log.resolve()} {state.st_size} {state.st_mtime_ns}')}.json"


def _rows_file(name: str) -> Path:
    return _folder() / "rows" / f"{name}.json"


def _phrases(prompt: str) -> set[int]:
    sequence = words(prompt)
    starts = range(len(sequence) - _PHRASE_WORDS + 1)
    return {zlib.crc32(" ".join(sequence[at : at + _PHRASE_WORDS]).encode()) for at in starts}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def exposure_of_iteration(log: RunLog, iteration: int) -> Exposure:
    """An older log does not say that its start prompt was another run's winner."""
    return logged_exposure(log, iteration) | recall(log.metadata.start_prompt, [log.path.parent])


def exposure_of_comparison(log: ComparisonLog) -> Exposure:
    """Of either variant. Format 2 did not log it, so there the prompts are looked up."""
    metadata = log.metadata
    exposure = Exposure.logged(metadata.tuned_on, metadata.public)
    if metadata.format_version < 3:
        for variant in (metadata.a, metadata.b):
            exposure |= recall(variant.prompt, [log.path.parent])
    return exposure


def drop_seen_rows(
    rows: Sequence[Row], exposure: Exposure, prompt: str, remedy: str, notices: list[str]
) -> list[Row]:
    """`prompt` is what a message calls it, and `remedy` says how to get other rows."""
    kept = exposure.unseen(rows)
    if not kept:
        raise LoopError(f"{prompt} was tuned on every one of the rows that would test it; {remedy}")
    if left_out := len(rows) - len(kept):
        notice = f"left out {count(left_out, 'row')} that {prompt} was tuned on"
        notices.append(f"{notice}; {remedy}" if left_out > len(kept) else notice)
    return kept


def with_exposure(
    metadata: RunMetadata, exposure: Exposure, prompt: str = "the start prompt", remedy: str = _FROM
) -> RunMetadata:
    """A run whose prompts have seen these rows before it began."""
    if exposure == Exposure():
        return metadata
    rows, notices = dict(metadata.rows or {}), list(metadata.notices)
    rows["C"] = drop_seen_rows(rows["C"], exposure, prompt, remedy, notices)
    changes = {
        "rows": rows,
        "split_hashes": {split: split_hash(part) for split, part in rows.items()},
        "notices": notices,
        "tuned_on": exposure.record,
        "public": metadata.public and exposure.is_public,
    }
    return metadata.model_copy(update=changes)


def with_start_prompt_recalled(metadata: RunMetadata, near: Iterable[Path]) -> RunMetadata:
    """A task's prompt may be the exported winner of an earlier run."""
    return with_exposure(metadata, recall(metadata.start_prompt, near))
