"""Lets another optimizer write a log that `report`, `verify` and the site can use."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from loop.errors import LoopError, explain
from loop.metrics.counts import Value
from loop.runlog.assemble import build_iteration, build_summary, now
from loop.runlog.derived import split_hash
from loop.runlog.journal import Journal
from loop.runlog.records import SPLITS, Failure, Iteration, Row, RunMetadata, Split
from loop.runlog.setup import AxisSettings
from loop.runlog.shape import check_shape

_SNIPPET_CHARS = 300


class LogWriter:
    """Writes a run log for one axis. You give rows, prompts and answers; it derives the rest.

    `rows` maps "A", "B" and "C" to mappings with `text`, `label` and, optionally, `id`.
    `labels` defaults to those in the rows. Set `mock` if the answers are made up.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        model: str,
        start_prompt: str,
        rows: Mapping[str, Sequence[Mapping[str, Any]]],
        axis: str = "label",
        labels: Sequence[str] | None = None,
        task: str | None = None,
        proposer: str | None = None,
        model_note: str | None = None,
        test_note: str | None = None,
        credit: str | None = None,
        mock: bool = False,
    ) -> None:
        self._axis = axis
        self._iterations: list[Iteration] = []
        with _as_loop_error():
            self._rows = {split: _rows(split, rows.get(split, ()), axis) for split in SPLITS}
            self._labels = _label_set(self._rows, axis, labels)
            self._metadata = RunMetadata(
                timestamp=now(),
                task=task,
                model=model,
                proposer=proposer,
                model_note=model_note,
                mock=mock,
                test_note=test_note,
                credit=credit,
                split_hashes={split: split_hash(rows) for split, rows in self._rows.items()},
                start_prompt=start_prompt,
                axes={axis: AxisSettings(role="primary", labels=self._labels)},
                rows=self._rows,
            )
            check_shape(self._metadata, None, 0)
        self._journal: Journal | None = Journal(Path(path)).open()
        try:
            self._journal.create(self._metadata)
        except BaseException:
            self.close()
            raise

    def add_iteration(
        self,
        prompt: str,
        predictions: Mapping[str, Sequence[str | None]],
        *,
        parent: int | None = None,
        failures_read: Sequence[str | int] = (),
        proposer_request: str | None = None,
        rationale: str | None = None,
        edit_summary: str | None = None,
        tokens: int | None = None,
        cost: float | None = None,
        seconds: float | None = None,
    ) -> int:
        """Appends a prompt with its answer to every row, and returns the iteration's number.

        The first call scores the start prompt. `parent` defaults to the latest iteration.
        `failures_read` are ids in A. `tokens`, `cost` (dollars) and `seconds` are this call's own.
        """
        journal, earlier = self._open_journal(), self._iterations
        if not earlier and prompt != self._metadata.start_prompt:
            raise LoopError("the first iteration is the baseline, so its prompt is start_prompt")
        if parent is not None and not 0 <= parent < len(earlier):
            raise LoopError(f"parent: {parent} is not an earlier iteration")
        source = earlier[-1 if parent is None else parent] if earlier else None
        spent = earlier[-1].tokens_spent if earlier else 0
        with _as_loop_error():
            step = build_iteration(
                self._metadata,
                len(earlier),
                source,
                prompt,
                {split: {self._axis: self._answers(split, predictions)} for split in SPLITS},
                failures_read=[self._failure(str(row_id), source) for row_id in failures_read],
                proposer_request=proposer_request,
                agent_rationale=rationale,
                edit_summary=edit_summary,
                tokens_spent=None if tokens is None or spent is None else spent + tokens,
                cost=cost,
                seconds=seconds,
            )
            journal.append(step)
        earlier.append(step)
        return step.iteration

    def finish(self, done_signal: str, detail: str | None = None) -> None:
        """Appends the summary, with why the run stopped, and closes the log."""
        journal = self._open_journal()
        if not self._iterations:
            raise LoopError("a run cannot finish before its baseline is added")
        with _as_loop_error():
            journal.append(build_summary(self._iterations, done_signal, stop_detail=detail))
        self.close()

    def close(self) -> None:
        """Releases the file. Without `finish`, the log reads as an unfinished run."""
        if self._journal:
            self._journal.close()
        self._journal = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _open_journal(self) -> Journal:
        if self._journal is None:
            raise LoopError("the log is closed")
        return self._journal

    def _answers(
        self, split: Split, predictions: Mapping[str, Sequence[str | None]]
    ) -> list[Value | None]:
        answers, expected = predictions.get(split, ()), len(self._rows[split])
        if len(answers) != expected:
            raise LoopError(f"predictions.{split}: {len(answers)} answers for {expected} rows")
        known = set(self._labels)
        return [str(a) if a is not None and str(a) in known else None for a in answers]

    def _failure(self, row_id: str, parent: Iteration | None) -> Failure:
        answers = parent.predictions["A"][self._axis] if parent and parent.predictions else []
        for row, answer in zip(self._rows["A"], answers, strict=False):
            label = row.labels[self._axis]
            if row.id == row_id and not self._metadata.open_primary_axis().is_right(label, answer):
                snippet = row.text[:_SNIPPET_CHARS]
                return Failure(
                    id=row_id, text_snippet=snippet, true_label=label, predicted_label=answer
                )
        raise LoopError(f"failures_read: {row_id} is not a row of A that the parent got wrong")


def _rows(split: Split, given: Sequence[Mapping[str, Any]], axis: str) -> list[Row]:
    rows: dict[str, Row] = {}
    for index, row in enumerate(given):
        if not isinstance(row, Mapping) or row.get("text") is None or row.get("label") is None:
            raise LoopError(f"rows.{split}.{index}: a row is a mapping with a text and a label")
        row_id = str(row.get("id", f"{split}{index}"))
        if row_id in rows:
            raise LoopError(f"rows.{split}.{index}: the id {row_id} is used twice")
        rows[row_id] = Row(id=row_id, text=row["text"], labels={axis: str(row["label"])})
    return list(rows.values())


def _label_set(
    rows: Mapping[Split, Sequence[Row]], axis: str, labels: Sequence[str] | None
) -> list[str]:
    used = {str(row.labels[axis]) for split in rows.values() for row in split}
    allowed = sorted(used) if labels is None else list(map(str, labels))
    if unknown := used.difference(allowed):
        raise LoopError(f"labels: the rows also use {', '.join(sorted(unknown))}")
    return allowed


@contextmanager
def _as_loop_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        cause = explain(error) if isinstance(error, ValidationError) else str(error)
        raise LoopError(cause) from None
