"""Loads a task: finds and reads its files, splits its rows, and warns of what may mislead."""

import hashlib
import logging
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from math import log, sqrt
from pathlib import Path, PurePosixPath
from statistics import fmean
from urllib.parse import urlsplit

import numpy as np

from loop.axes.axis import labels_in
from loop.errors import LoopError
from loop.installation import cache_folder
from loop.outputs import ANYTHING, write_file
from loop.redaction import without_secrets
from loop.runlog.records import Row, Split
from loop.runlog.setup import ClassifierSetup
from loop.tables.reading import read_table
from loop.tables.text_files import read_bytes, refuse_if_too_large
from loop.task.classifier_setup import read_setup, read_start_prompt, swap_notices, unfilled_notices
from loop.task.columns import group_notices, label_notices
from loop.task.rows import SourceRow, labelled_rows
from loop.task.spec import Source, TaskSpec, find_task, read_spec
from loop.task.splits import divide
from loop.text import words

# A warning needs a text of C to look more like C than a text of A or B this often. Alike sets give
# a half.
UNLIKE = 0.85
# The share must also be this many standard errors above a half, so that chance draws no warning.
_STANDARD_ERRORS = 4
_MOST_ROWS = 500
_MOST_CHARS = 2000
_FOLDS = 5

_Vocabularies = Sequence[frozenset[str]]


def locate(source: Source, folder: Path, task_name: str) -> Path:
    """Finds a data file: beside the task, in `LOOP_DATA_DIR`, or by a pinned download."""
    if source.path:
        return folder / source.path
    assert source.url and source.sha256
    name, digest = PurePosixPath(urlsplit(source.url).path).name, source.sha256.lower()
    mirror = os.environ.get("LOOP_DATA_DIR")
    if mirror and (path := Path(mirror, task_name, name)).is_file():
        _checked(read_bytes(path), digest, path)
        return path
    path = cache_folder() / "downloads" / digest[:16] / name
    if not path.is_file() or hashlib.sha256(read_bytes(path)).hexdigest() != digest:
        content = _download(source.url, name, task_name)
        write_file(path, _checked(content, digest, without_secrets(source.url)), replaces=ANYTHING)
    return path


def _download(url: str, name: str, task_name: str) -> bytes:
    import httpx2

    shown, content = without_secrets(url), bytearray()
    logging.getLogger("loop").warning("Downloading %s, once.", shown)
    try:
        with httpx2.stream("GET", url, follow_redirects=True, timeout=30) as reply:
            for block in reply.raise_for_status().iter_bytes():
                content += block
                refuse_if_too_large(shown, len(content))
    except (httpx2.HTTPError, httpx2.InvalidURL) as error:
        raise LoopError(
            f"cannot download {shown} ({type(error).__name__}). To work offline, save it as "
            f"{task_name}/{name} in a folder, and name that folder in LOOP_DATA_DIR"
        ) from None
    return bytes(content)


def _checked(content: bytes, digest: str, origin: Path | str) -> bytes:
    if hashlib.sha256(content).hexdigest() != digest:
        raise LoopError(f"{origin} does not have the sha256 that the task pins, {digest}")
    return content


def drift_notice(rows: Mapping[Split, Sequence[Row]]) -> str | None:
    """Warns if C's texts are unlike A's and B's. It reads no label, and decides nothing."""
    tuned, held_out = [*rows["A"][:_MOST_ROWS], *rows["B"][:_MOST_ROWS]], rows["C"][:_MOST_ROWS]
    told_apart = separability(tuned, held_out)
    standard_error = sqrt((1 / len(tuned) + 1 / len(held_out)) / 12)
    if told_apart < max(UNLIKE, 0.5 + _STANDARD_ERRORS * standard_error):
        return None
    return (
        f"C's texts are unlike A's and B's: their words alone tell them apart {told_apart:.0%} of "
        "the time. A gain on B may not carry to C; add rows like C's to the train file"
    )


def separability(ours: Sequence[Row], theirs: Sequence[Row]) -> float:
    """Returns the cross-validated area under the ROC curve of naive Bayes on the two sets."""
    sides = [_by_fold(ours), _by_fold(theirs)]
    wins = pairs = 0.0
    for fold in range(_FOLDS):
        own, other = (
            [text for at, texts in enumerate(side) if at != fold for text in texts]
            for side in sides
        )
        weights = _log_odds(own, other)
        low, high = (
            np.array([_mean_log_odds(text, weights) for text in side[fold]]) for side in sides
        )
        wins += (np.sign(high[:, None] - low).sum() + high.size * low.size) / 2
        pairs += high.size * low.size
    return wins / pairs if pairs else 0.5


def _by_fold(rows: Sequence[Row]) -> list[list[frozenset[str]]]:
    """Deals the texts into folds.

    A group stays in one, or its habits would pass for its split's.
    """
    folds: list[list[frozenset[str]]] = [[] for _ in range(_FOLDS)]
    places: dict[str, int] = {}
    for row in rows:
        place = places.setdefault(row.group or row.text, len(places))
        folds[place % _FOLDS].append(frozenset(words(row.text[:_MOST_CHARS])))
    return folds


def _log_odds(ours: _Vocabularies, theirs: _Vocabularies) -> dict[str, float]:
    """Weighs each word, with each side's rate drawn toward the two sides' common rate."""
    own, other = (Counter(word for text in side for word in text) for side in (ours, theirs))
    weights = {}
    for word, count in (own + other).items():
        prior = count / (len(ours) + len(theirs))
        rates = [
            (counts[word] + prior * len(side)) / (2 * len(side) or 1)
            for counts, side in ((own, ours), (other, theirs))
        ]
        weights[word] = log(rates[1] / rates[0]) if all(rates) else 0
    return weights


def _mean_log_odds(text: frozenset[str], weights: Mapping[str, float]) -> float:
    return round(fmean([weights[word] for word in text if word in weights] or [0]), 9)


@dataclass(frozen=True)
class Task:
    """A task that has been read, validated and split."""

    spec: TaskSpec
    prompt: str
    setup: ClassifierSetup
    rows: dict[Split, list[Row]]
    notices: list[str]
    data_files: list[Path]


def load_task(task: str | Path, seed: int) -> Task:
    folder = find_task(task)
    return split_task(folder, read_spec(folder), seed)


def split_task(folder: Path, spec: TaskSpec, seed: int) -> Task:
    notices, files = list[str](), list[Path]()
    prompt = read_start_prompt(folder, spec, notices)
    setup = read_setup(folder, spec, prompt)
    notices += unfilled_notices(spec, prompt, setup) + swap_notices(setup) + label_notices(spec)

    def read(source: Source, *, is_test: bool) -> list[SourceRow]:
        files.append(locate(source, folder, spec.name))
        table = read_table(files[-1], spec.texts, spec.data.encoding, spec.data.sheet)
        notices.extend(table.notices)
        rows = labelled_rows(table, spec, setup, notices, is_test=is_test)
        if not is_test:
            notices.extend(group_notices(table, spec))
        return rows

    train = read(spec.data.train, is_test=False)
    test = read(spec.data.test, is_test=True) if spec.data.test else []
    try:
        rows = divide(train, test, spec, seed, notices)
    except LoopError as error:
        raise LoopError(f"{files[0]}, {error}") from None
    if not all(rows.values()):
        sizes = ", ".join(f"{split} {len(part)}" for split, part in rows.items())
        units = "groups" if spec.group_column else "distinct rows per label"
        causes = [
            text
            for text in notices
            if "left train" in text or "near-duplicate" in text or "loop settle" in text
        ]
        too_few = f"too few {units} to fill all three splits ({sizes})"
        raise LoopError("; ".join([too_few, *causes[-2:]]))
    notices += _unmeasured_axes(spec, rows) + _absent_labels(spec, rows)
    notices += filter(None, [drift_notice(rows)])
    return Task(spec, prompt, setup, rows, notices, files)


def _unmeasured_axes(spec: TaskSpec, rows: dict[Split, list[Row]]) -> list[str]:
    notices = []
    for name, axis in spec.axes.items():
        splits = [s for s in rows if s == "C" or axis.role != "guardrail"]
        if missing := [s for s in splits if not any(name in row.labels for row in rows[s])]:
            notices.append(f"{name} is not measured on {', '.join(missing)}: no row has its label")
    return notices


def _absent_labels(spec: TaskSpec, rows: dict[Split, list[Row]]) -> list[str]:
    """Warns of labels that only C has, and refuses a task whose scores would mean nothing."""
    present = {
        split: {label for row in part for label in labels_in(row.labels[spec.primary_axis])}
        for split, part in rows.items()
    }
    for label in filter(None, [spec.objective.label, *spec.objective.floors]):
        if label not in present["B"]:
            raise LoopError(
                f"the objective rests on {label!r}, and no row of B has that label, so no prompt "
                "could be chosen; add rows that have it"
            )
    unseen = sorted(present["C"] - present["A"] - present["B"])
    names = ", ".join(map(repr, unseen[:10]))
    if unseen and len(unseen) == len(present["C"]):
        raise LoopError(
            f"C's labels ({names}) occur in no row of A or B, so a verdict would mean nothing; "
            "spell the labels of the train and test rows alike"
        )
    if not unseen:
        return []
    return [f"C has labels that no row of A or B has, so no edit can learn them: {names}"]
