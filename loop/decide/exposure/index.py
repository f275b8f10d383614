"""Recognizes a tuned prompt by its text, once it has left its log as a plain file.

Each run that this user makes, exports or keeps beside their work has an entry in the cache
folder. The entry outlives the log.
"""

import hashlib
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from pydantic import BaseModel, ValidationError

from loop.decide.exposure.seen_rows import Exposure, logged_exposure
from loop.errors import LoopError
from loop.folders import cache_folder
from loop.outputs import ANYTHING, write_file
from loop.runlog.reader import RunLog, log_kind, read_log
from loop.runlog.setup import TunedOn
from loop.words import text_key, words

# A winner that was edited by hand still has this share of the phrases that its run added.
_KEPT_SHARE = 0.5
_FEWEST_PHRASES = 5
_PHRASE_WORDS = 3


class _TunedRun(BaseModel):
    prompts: set[str] = set()
    """A digest of each prompt that the run tuned."""
    added: set[int] = set()
    """A checksum of each phrase that the winner has and the start prompt lacks."""
    rows: str = ""
    """The name of the file with the rows. Runs on the same splits share one."""
    is_public: bool = False
    seed: int | None = None


# Where the cache folder cannot be written, the rows of the logs at hand are kept here.
_Rows = dict[str, TunedOn]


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
            if path.is_file() and not _entry_file(path).exists() and log_kind(path) == "run":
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
