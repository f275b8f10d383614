"""Keeps the rows that a prompt has seen out of every test of it."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from loop.decide.exposure.index import recall
from loop.decide.exposure.seen_rows import Exposure, logged_exposure
from loop.errors import LoopError
from loop.present.numbers import count
from loop.runlog.comparison_logs import ComparisonLog
from loop.runlog.derived import split_hash
from loop.runlog.reader import RunLog
from loop.runlog.records import Row, RunMetadata

_FROM = "to keep its held-out rows, continue its log with --from, and add any with --add"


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


def untuned(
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
    rows["C"] = untuned(rows["C"], exposure, prompt, remedy, notices)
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
