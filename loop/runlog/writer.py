"""`LogWriter` lets another optimizer write a log that `report`, `verify` and the site can use."""

import os
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from pydantic import ValidationError

from loop.axes.axis import AxisKind, labels_in
from loop.errors import LoopError, explain
from loop.metrics.counts import Value
from loop.runlog.derived import build_iteration, build_summary, now, split_hash
from loop.runlog.journal import Journal
from loop.runlog.prompts import joined
from loop.runlog.records import SPLITS, AxisAnswers, Failure, Iteration, Row, RunMetadata, Split
from loop.runlog.schema import check_shape
from loop.runlog.setup import AxisSettings, ObjectiveSettings

_SNIPPET_CHARS = 300

Prompt = str | Mapping[str, str]
GivenAnswers = Sequence[str | Sequence[str] | None]


class LogWriter:
    """Writes a run log for one axis. You give rows, prompts and answers; it derives the rest.

    `rows` maps "A", "B" and "C" to mappings with `text`, `label` and, optionally, `id` and
    `group`. A label that is a list makes the axis multi-label, and `labels` defaults to those in
    the rows. `objective` is a name, `NAME:LABEL`, or a mapping as in a task file. A prompt is a
    text, or a mapping of named parts. Set `mock` if the answers are made up, and `public` if pages
    may show the rows.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        model: str,
        start_prompt: Prompt,
        rows: Mapping[str, Sequence[Mapping[str, Any]]],
        axis: str = "label",
        labels: Sequence[str] | None = None,
        kind: AxisKind | None = None,
        objective: str | Mapping[str, Any] | None = None,
        task: str | None = None,
        proposer: str | None = None,
        model_note: str | None = None,
        test_note: str | None = None,
        credit: str | None = None,
        public: bool = False,
        mock: bool = False,
    ) -> None:
        self._iterations: list[Iteration] = []
        with _as_loop_error():
            given = {split: _rows(split, rows.get(split, ()), axis) for split in SPLITS}
            settings = _axis_settings(given, axis, labels, kind)
            self._rows = {s: [_fitted(row, axis, settings) for row in given[s]] for s in SPLITS}
            self._metadata = RunMetadata(
                run_id=uuid.uuid4().hex,
                timestamp=now(),
                task=task,
                model=model,
                proposer=proposer,
                model_note=model_note,
                mock=mock,
                test_note=test_note,
                credit=credit,
                public=public,
                objective=_objective(objective),
                split_hashes={split: split_hash(rows) for split, rows in self._rows.items()},
                start_prompt=_text(start_prompt),
                axes={axis: settings},
                rows=self._rows,
            )
            check_shape(self._metadata, None, 0)
        self._axis = self._metadata.open_primary_axis()
        self._journal: Journal | None = Journal(Path(path)).open()
        try:
            self._journal.create(self._metadata)
        except BaseException:
            self.close()
            raise

    def add_iteration(
        self,
        prompt: Prompt,
        predictions: Mapping[str, GivenAnswers],
        *,
        parent: int | Sequence[int] | None = None,
        parents: Sequence[int] | None = None,
        failures_read: Sequence[str | int] = (),
        proposer_request: str | None = None,
        rationale: str | None = None,
        edit_summary: str | None = None,
        tokens: int | None = None,
        cost: float | None = None,
        seconds: float | None = None,
    ) -> int:
        """Appends a prompt with its answers, and returns the iteration's number.

        The first call scores the start prompt. `predictions` answers every row of each split that
        it names, and leaves out a split that was not scored. The winner is the best of those
        scored on B, and a verdict needs it and the baseline on C. `parent` defaults to the latest
        iteration, and a merge has `parents`. `failures_read` are ids in A. `tokens`, `cost`
        (dollars) and `seconds` are this call's own.
        """
        journal, earlier = self._open_journal(), self._iterations
        if not earlier and _text(prompt) != self._metadata.start_prompt:
            raise LoopError("the first iteration is the baseline, so its prompt is start_prompt")
        lineage = self._parents(parent, parents)
        source = earlier[lineage[0]] if lineage else None
        spent = earlier[-1].tokens_spent if earlier else 0
        with _as_loop_error():
            step = build_iteration(
                self._metadata,
                len(earlier),
                source,
                _text(prompt),
                self._predictions(predictions),
                other_parents=lineage[1:],
                parts={} if isinstance(prompt, str) or len(prompt) < 2 else dict(prompt),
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
        if len(self._iterations) > 1 and not any("B" in x.scores for x in self._iterations):
            raise LoopError("no iteration was scored on B, so none can be the winner")
        with _as_loop_error():
            steps, metadata = self._iterations, self._metadata
            journal.append(build_summary(steps, done_signal, metadata=metadata, stop_detail=detail))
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

    def _parents(
        self, parent: int | Sequence[int] | None, parents: Sequence[int] | None
    ) -> list[int]:
        if parent is not None and parents:
            raise LoopError("give parent or parents, not both")
        known = range(len(self._iterations))
        given = [parent] if isinstance(parent, int) else parent or parents or known[-1:]
        for number in given:
            if number not in known:
                raise LoopError(f"parent: {number} is not an earlier iteration")
        return list(dict.fromkeys(given))

    def _predictions(self, given: Mapping[str, GivenAnswers]) -> dict[Split, AxisAnswers]:
        if unknown := given.keys() - set(SPLITS):
            raise LoopError(f"predictions: {min(unknown)!r} is not A, B or C")
        return {s: {self._axis.name: self._answers(s, given[s])} for s in SPLITS if s in given}

    def _answers(self, split: Split, answers: GivenAnswers) -> list[Value | None]:
        """Checks the answers for a split. One that is outside the labels becomes no answer."""
        if len(answers) != (expected := len(self._rows[split])):
            raise LoopError(f"predictions.{split}: {len(answers)} answers for {expected} rows")
        settings = self._metadata.axes[self._axis.name]
        values = (None if each is None else _on_axis(_value(each), settings) for each in answers)
        return [value if self._axis.holds(value) else None for value in values]

    def _failure(self, row_id: str, parent: Iteration | None) -> Failure:
        on_a = (parent.predictions or {}).get("A") if parent else None
        if parent and on_a is None:
            raise LoopError("failures_read: the parent was not scored on A")
        for row, answer in zip(
            self._rows["A"], (on_a or {}).get(self._axis.name, ()), strict=False
        ):
            label = row.labels[self._axis.name]
            if row.id == row_id and not self._axis.is_right(label, answer):
                snippet = row.text[:_SNIPPET_CHARS]
                return Failure(
                    id=row_id, text_snippet=snippet, true_label=label, predicted_label=answer
                )
        raise LoopError(f"failures_read: {row_id} is not a row of A that the parent got wrong")


def _text(prompt: Prompt) -> str:
    return joined(prompt) if isinstance(prompt, Mapping) else prompt


def _objective(given: str | Mapping[str, Any] | None) -> ObjectiveSettings:
    if isinstance(given, str):
        name, _, label = given.partition(":")
        return ObjectiveSettings(name=name, label=label or None)
    if unknown := (given or {}).keys() - ObjectiveSettings.model_fields.keys():
        raise LoopError(f"objective.{min(unknown)}: unknown key")
    return ObjectiveSettings(**given or {})


def _value(given: object) -> Value:
    return [*map(str, given)] if isinstance(given, list | tuple | set | frozenset) else str(given)


def _rows(split: Split, given: Sequence[Mapping[str, Any]], axis: str) -> list[Row]:
    rows: dict[str, Row] = {}
    for index, row in enumerate(given):
        if not isinstance(row, Mapping) or row.get("text") is None or row.get("label") is None:
            raise LoopError(f"rows.{split}.{index}: a row is a mapping with a text and a label")
        row_id = str(row.get("id", f"{split}{index}"))
        if row_id in rows:
            raise LoopError(f"rows.{split}.{index}: the id {row_id} is used twice")
        group = None if row.get("group") is None else str(row["group"])
        labels = {axis: _value(row["label"])}
        rows[row_id] = Row(id=row_id, text=row["text"], labels=labels, group=group)
    return list(rows.values())


def _axis_settings(
    rows: Mapping[Split, Sequence[Row]],
    axis: str,
    labels: Sequence[str] | None,
    kind: AxisKind | None,
) -> AxisSettings:
    values = [row.labels[axis] for split in rows.values() for row in split]
    has_lists = any(isinstance(value, list) for value in values)
    if has_lists and kind not in (None, "multi"):
        raise LoopError(f"kind: the rows have lists of labels, so it is multi, and not {kind}")
    if kind == "ordinal" and labels is None:
        raise LoopError("labels: an ordinal axis needs them, in order")
    used = {label for value in values for label in labels_in(value)}
    allowed = sorted(used) if labels is None else list(map(str, labels))
    if unknown := used.difference(allowed):
        raise LoopError(f"labels: the rows also use {', '.join(sorted(unknown))}")
    usual: AxisKind = "multi" if has_lists else "single"
    return AxisSettings(role="primary", labels=allowed, kind=kind or usual)


def _fitted(row: Row, axis: str, settings: AxisSettings) -> Row:
    return row.model_copy(update={"labels": {axis: _on_axis(row.labels[axis], settings)}})


def _on_axis(value: Value, settings: AxisSettings) -> Value:
    """Puts several labels in the axis's order, with any that it lacks at the end."""
    if settings.kind != "multi":
        return value
    given = set(labels_in(value))
    known = [label for label in settings.labels if label in given]
    return known + sorted(given.difference(known))


@contextmanager
def _as_loop_error() -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        cause = explain(error) if isinstance(error, ValidationError) else str(error)
        raise LoopError(cause) from None
