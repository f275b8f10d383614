"""Keeps the rows that a prompt has seen out of every test of it.

A prompt has seen the rows that it was fitted to or chosen on, and those that it shows as examples.
A log says which they are. Once a prompt has left its log as a plain file, it is recognized by its
text: each run that this user makes, exports or keeps beside their work has an entry in the cache
folder. Neither that entry nor another task's log holds the rows' texts, only their fingerprints.
"""

import hashlib
import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import compress, groupby
from pathlib import Path
from typing import TypeVar

from pydantic import BaseModel, ValidationError

from loop.errors import LoopError
from loop.installation import cache_folder
from loop.outputs import ANYTHING, write_file
from loop.placeholders import placeholders
from loop.request_forms import texts_in
from loop.runlog.derived import split_hash
from loop.runlog.fingerprints import exact_hash, group_hashes, recognized, without_texts
from loop.runlog.reader import ComparisonLog, RunLog, read_log
from loop.runlog.records import SPLITS, Row, RunMetadata, Trial
from loop.runlog.setup import FORMAT_VERSION, Fingerprint, RequestBody, SeenRow, TunedOn
from loop.tables.duplicates import AnyRow, PlainRow, same_as
from loop.text import count, text_key, words

R = TypeVar("R", bound=AnyRow)

# Rows that are this few wordings, each filled in this often, are all near-duplicates.
_FEW_WORDINGS, _FILLINGS = 20, 3
# A winner that was edited by hand still has this share of the phrases that its run added.
_KEPT_SHARE = 0.5
_FEWEST_PHRASES = 5
_PHRASE_WORDS = 3
# A shorter text may stand inside another by chance.
_FEWEST_QUOTED_WORDS = 4

_FROM = "to keep its held-out rows, continue its log with --from, and add any with --add"


@dataclass(frozen=True)
class Exposure:
    """The rows that a classifier has seen, by their texts where those are at hand."""

    rows: list[SeenRow] = field(default_factory=list)
    is_complete: bool = True
    """This is false where another optimizer saw rows that nobody has named."""
    is_public: bool = True
    """All of the rows are from the own files of public tasks."""
    seed: int | None = None
    """The seed of the splits that it was tuned on."""
    fingerprints: list[Fingerprint] = field(default_factory=list)
    quotes: list[str] = field(default_factory=list)
    """The passages of its prompt that come from those rows."""
    instructions: list[str] = field(default_factory=list)
    """Texts that it sends with every row. It has seen any row that stands in them."""
    turns: list[str] = field(default_factory=list)
    """The example turns of its request, in which even the shortest row counts."""
    held_out: Sequence[Row] = ()
    """The test rows of its run, which were found to be no copies of `rows`."""

    @classmethod
    def logged(cls, tuned_on: TunedOn, is_public: bool) -> "Exposure":
        return Exposure() if tuned_on == TunedOn() else cls(**dict(tuned_on), is_public=is_public)

    @classmethod
    def shown_by(cls, prompt: str, request: RequestBody | None = None) -> "Exposure":
        """Return what a prompt, and the request that it is part of, show the model."""
        body = request.body if request else {}
        messages = body.get("messages") or body.get("input")
        turns = [
            text
            for message in (messages if isinstance(messages, list) else ())
            if isinstance(message, dict) and message.get("role") == "user"
            for path, text in texts_in(message.get("content"))
            if path[-1:] != ("type",) and not placeholders(text)
        ]
        return cls(instructions=[prompt, *(text for _, text in texts_in(body))], turns=turns)

    def __or__(self, other: "Exposure") -> "Exposure":
        rows = {(row.text, row.group): row for row in (*self.rows, *other.rows)}
        return Exposure(
            list(rows.values()),
            self.is_complete and other.is_complete,
            self.is_public and other.is_public,
            other.seed if self.seed is None else self.seed,
            self.fingerprints + other.fingerprints,
            list(dict.fromkeys(self.quotes + other.quotes)),
            self.instructions + other.instructions,
            self.turns + other.turns,
            # One run's test rows may be copies of another's training rows.
            () if self.rows and other.rows else self.held_out or other.held_out,
        )

    @cached_property
    def record(self) -> TunedOn:
        """Return what a log may hold of this."""
        fields = {name: getattr(self, name) for name in TunedOn.model_fields}
        return without_texts(TunedOn(**fields), self.held_out)

    def quoted_by(self, *prompts: str) -> "Exposure":
        """Return this with the quotes of these prompts, and of no other."""
        phrases = _phrases_shared(prompts, [*self.quotes, *(row.text for row in self.rows)])
        quotes = (passage for prompt in prompts for passage in _passages(prompt, phrases))
        return replace(self, quotes=list(dict.fromkeys(quotes)))

    def has_seen(self, rows: Sequence[AnyRow]) -> list[bool]:
        """Return whether each row repeats a seen one, nearly or exactly, or shares its group."""
        shown = quoted_rows(rows, self.instructions) + _rows_in_turns(rows, self.turns)
        twins = same_as(rows, [*self.rows, *shown])
        known = recognized(rows, self.fingerprints)
        return [is_known or twin is not None for twin, is_known in zip(twins, known, strict=True)]

    def unseen(self, rows: Sequence[R]) -> list[R]:
        if kept := list(compress(rows, (not is_seen for is_seen in self.has_seen(rows)))):
            return kept
        known = self.record.fingerprints
        texts, wordings = {each.exact for each in known}, len({each.wording for each in known})
        if not 0 < wordings <= _FEW_WORDINGS or len(texts) < _FILLINGS * wordings:
            return []
        # No split can keep so few wordings apart, so the task's own splits go by the exact text.
        groups = {name for each in known for name in each.groups}
        unrelated = (row for row in rows if groups.isdisjoint(group_hashes(row)))
        return [row for row in unrelated if exact_hash(row.text) not in texts]


def quoted_rows(rows: Sequence[R], texts: Sequence[str]) -> list[R]:
    """Return the rows that stand inside these texts, as in a template or a prompt."""
    haystack = "|".join(f" {' '.join(words(text))} " for text in texts)
    quoted = []
    for row in rows if texts else ():
        columns = [words(text) for text in dict(row.fields).values() or [row.text]]
        is_long = sum(map(len, columns)) >= _FEWEST_QUOTED_WORDS
        if is_long and all(f" {' '.join(own)} " in haystack for own in columns if own):
            quoted.append(row)
    return quoted


def _rows_in_turns(rows: Sequence[R], turns: Sequence[str]) -> list[R]:
    """Return the rows that an example turn nearly repeats, or holds with no word on either side."""
    lines = "\n".join(text_key(line) for turn in turns for line in turn.splitlines())

    def stands_alone(text: str) -> bool:
        key = text_key(text)
        return key in lines and bool(re.search(rf"(?<!\w)(?<!\w ){re.escape(key)}(?! ?\w)", lines))

    twins = same_as(rows, [PlainRow(turn) for turn in turns])
    return [
        row
        for row, twin in zip(rows if turns else (), twins, strict=False)
        if twin is not None or all(map(stands_alone, dict(row.fields).values() or [row.text]))
    ]


def seen_rows(rows: Iterable[Row]) -> list[SeenRow]:
    return [SeenRow(text=row.text, fields=row.fields, group=row.group) for row in rows]


def logged_exposure(log: RunLog, iteration: int) -> Exposure:
    """Return what an iteration was tuned on, as far as its own log tells."""
    metadata = log.metadata
    earlier = Exposure.logged(metadata.tuned_on, metadata.public)
    # A later round keeps its ancestors' rows in their splits, so its baseline has seen A and B.
    is_tuned = iteration > 0 or any(run.best_iteration for run in metadata.ancestors)
    if not is_tuned or (metadata.optimizer and earlier.is_complete):
        return earlier
    splits = metadata.rows or {}
    own = seen_rows([*splits.get("A", ()), *splits.get("B", ())])
    held_out = splits.get("C", [])
    if metadata.format_version < 4:  # Its splits may have parted rows that now count as copies.
        held_out = Exposure(own).unseen(held_out)
    return Exposure(own, bool(splits), metadata.public, metadata.seed, held_out=held_out) | earlier


class _TunedRun(BaseModel):
    """The cache folder's entry for one run."""

    prompts: set[str] = set()
    """A digest of each prompt that the run tuned."""
    added: set[int] = set()
    """A checksum of each phrase that the winner has and the start prompt lacks."""
    copied: set[int] = set()
    """A checksum of each phrase that its prompts share with its rows."""
    rows: str = ""
    """The name of the file with the rows' fingerprints. Runs on the same splits share one."""
    is_public: bool = False
    seed: int | None = None


def remember(log: RunLog) -> None:
    """Record a run's prompts and rows, whether it is finished, waiting or was cut short."""
    _convert_stored_texts()
    _add(log, {})


def recall(prompt: str, near: Iterable[Path]) -> Exposure:
    """Return what the runs that made this prompt saw. Logs in the folders `near` are read too."""
    _convert_stored_texts()
    at_hand: dict[str, Exposure] = {}
    entries = [*_stored_entries(), *_new_entries(near, at_hand)]
    digest = _digest(text_key(prompt))
    found = [entry for entry in entries if digest in entry.prompts] or _nearest(prompt, entries)
    exposure = Exposure(quotes=_passages(prompt, {x for entry in found for x in entry.copied}))
    for entry in {(entry.rows, entry.is_public): entry for entry in found}.values():
        rows = at_hand.get(entry.rows) or Exposure(**dict(_stored_rows(entry.rows)))
        exposure |= replace(rows, is_public=entry.is_public, seed=entry.seed, quotes=[])
    return exposure


def _nearest(prompt: str, entries: list[_TunedRun]) -> list[_TunedRun]:
    """Return only the closest runs, since those on one task add much the same words."""
    phrases = set(_phrases(prompt))
    telling = [entry for entry in entries if len(entry.added) >= _FEWEST_PHRASES]
    kept = [len(entry.added & phrases) / len(entry.added) for entry in telling]
    least = max([_KEPT_SHARE, *kept])
    return [entry for entry, share in zip(telling, kept, strict=True) if share >= least]


def _add(log: RunLog, at_hand: dict[str, Exposure]) -> _TunedRun:
    """Store a run's entry. Its rows also go `at_hand`, in case the cache cannot be written."""
    entry = _TunedRun()
    trials = log.every(Trial)
    prompts = {step.prompt for step in log.iterations} | {trial.prompt for trial in trials}
    if (log.iterations[1:] or trials) and not log.is_mock:
        start, exposure = log.metadata.start_prompt, logged_exposure(log, 1)
        winner = log.iterations[log.best]
        shown = [row.text for row in log.metadata.rows_of_a(winner.examples)]
        texts = [*exposure.quotes, *(row.text for row in exposure.rows)]
        entry = _TunedRun(
            prompts={_digest(text_key(x)) for x in prompts} - {_digest(text_key(start))},
            added={*_phrases(winner.prompt)}.union(*map(_phrases, shown)) - {*_phrases(start)},
            copied=_phrases_shared([*prompts, *shown], texts),
            rows=_digest(repr((exposure.rows, exposure.fingerprints, exposure.is_complete))),
            is_public=exposure.is_public,
            seed=exposure.seed,
        )
        at_hand[entry.rows] = exposure
        if not _rows_file(entry.rows).is_file():
            _store(_rows_file(entry.rows), exposure.record.model_dump_json(exclude={"quotes"}))
    _store(_entry_file(log.path), entry.model_dump_json())
    return entry


def _convert_stored_texts() -> None:
    """Replace the rows' texts, which earlier versions kept, with their fingerprints."""
    for path in sorted((_folder() / "rows").glob("*.json")):
        with suppress(OSError, ValidationError, LoopError):
            converted = without_texts(TunedOn.model_validate_json(path.read_bytes()))
            text = converted.model_dump_json()
            write_file(_rows_file(path.stem), text, replaces=ANYTHING, private=True)
            path.unlink()


def _new_entries(near: Iterable[Path], at_hand: dict[str, Exposure]) -> Iterator[_TunedRun]:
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
    """Name a log's entry, so that a log is read again once it has grown, or after an upgrade."""
    state = log.stat()
    name = _digest(f"{log.resolve()} {state.st_size} {state.st_mtime_ns} {FORMAT_VERSION}")
    return _folder() / f"{name}.json"


def _rows_file(name: str) -> Path:
    return _folder() / "fingerprints" / f"{name}.json"


def _phrases(text: str) -> list[int]:
    """Return a checksum of each run of three words, in order."""
    sequence = words(text)
    starts = range(len(sequence) - _PHRASE_WORDS + 1)
    return [zlib.crc32(" ".join(sequence[at : at + _PHRASE_WORDS]).encode()) for at in starts]


def _phrases_shared(prompts: Iterable[str], texts: Iterable[str]) -> set[int]:
    own = {phrase for prompt in prompts for phrase in _phrases(prompt)}
    return {phrase for text in texts for phrase in own.intersection(_phrases(text))}


def _passages(prompt: str, phrases: set[int]) -> list[str]:
    """Return the prompt's runs of words that are made of two or more of these phrases."""
    sequence, passages, start = words(prompt), [], 0
    for is_copied, run in groupby(phrase in phrases for phrase in _phrases(prompt)):
        end = start + len(list(run))
        if is_copied and end - start > 1:
            passages.append(" ".join(sequence[start : end + _PHRASE_WORDS - 1]))
        start = end
    return passages


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:32]


def exposure_of_iteration(log: RunLog, iteration: int) -> Exposure:
    """Return all that an iteration has seen. An older log does not say what its start had."""
    metadata = log.metadata
    exposure = logged_exposure(log, iteration) | recall(metadata.start_prompt, [log.path.parent])
    shown = Exposure.shown_by(metadata.start_prompt, metadata.request)
    return exposure.quoted_by(log.iterations[iteration].prompt) | shown


def exposure_of_comparison(log: ComparisonLog) -> Exposure:
    """Return what either variant has seen. Format 2 did not log it, so there it is looked up."""
    metadata = log.metadata
    exposure = Exposure.logged(metadata.tuned_on, metadata.public)
    for variant in (metadata.a, metadata.b):
        exposure |= Exposure.shown_by(variant.prompt, variant.request or metadata.request)
        if metadata.format_version < 3:
            exposure |= recall(variant.prompt, [log.path.parent])
    return exposure


def drop_seen_rows(
    rows: Sequence[Row], exposure: Exposure, prompt: str, remedy: str, notices: list[str]
) -> list[Row]:
    """Return the unseen rows. A message calls the classifier `prompt`, and advises `remedy`."""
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
    """Return a run's metadata without the held-out rows that its prompt had seen beforehand."""
    rows, notices = dict(metadata.rows or {}), list(metadata.notices)
    shown = Exposure.shown_by(metadata.start_prompt, metadata.request)
    for split in SPLITS[1:]:
        if not (kept := shown.unseen(rows[split])):
            raise LoopError(f"{prompt} shows every row of {split} as an example; add other rows")
        if left_out := len(rows[split]) - len(kept):
            notices.append(f"left out {count(left_out, 'row')} of {split} that {prompt} shows")
        rows[split] = kept
    rows["C"] = drop_seen_rows(rows["C"], exposure, prompt, remedy, notices)
    if exposure == Exposure() and notices == metadata.notices:
        return metadata
    # An import has found the quotes of all its prompts.
    exposure = exposure if metadata.optimizer else exposure.quoted_by(metadata.start_prompt)
    changes = {
        "rows": rows,
        "split_hashes": {split: split_hash(part) for split, part in rows.items()},
        "notices": notices,
        "tuned_on": exposure.record,
        "public": metadata.public and exposure.is_public,
    }
    return metadata.model_copy(update=changes)


def with_start_prompt_recalled(metadata: RunMetadata, near: Iterable[Path]) -> RunMetadata:
    """Allow for a task's prompt being the exported winner of an earlier run."""
    return with_exposure(metadata, recall(metadata.start_prompt, near))
