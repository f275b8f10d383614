"""This module plans a comparison, asks both variants about its rows, and writes its log.

Its rows are those that neither variant was tuned on. A comparison that was cut short is taken up
from its log.
"""

import hashlib
import os
import secrets
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Any

from loop.comparisons.routing import threshold_of
from loop.comparisons.versus_result import summarize
from loop.errors import LoopError, ModelChanged
from loop.events import Callbacks
from loop.inference.classifier import Predictor
from loop.inference.limits import CallLimits
from loop.inference.logged import of_comparison, remember_variants
from loop.inference.scoring import Job, Scored, judged_by, scoring_pass
from loop.inference.seen_rows import Exposure, drop_seen_rows
from loop.inference.template import by_axis
from loop.installation import cache_folder
from loop.metrics.counts import Answers
from loop.metrics.objectives import round_score
from loop.models.budget import Amount
from loop.models.resolution import ModelSpec
from loop.options import AnyPath, Option
from loop.outputs import ANYTHING, write_file
from loop.reports.names import variant_names
from loop.runlog.comparisons import (
    VARIANT_IDS,
    AnswersVoided,
    ComparisonMetadata,
    Paid,
    Recheck,
    Variant,
    VariantAnswers,
    VariantId,
)
from loop.runlog.derived import now, split_hash, split_score
from loop.runlog.journal import Journal
from loop.runlog.reader import ComparisonLog, read_as
from loop.runlog.records import Item, Provenance, Row, RunResumed
from loop.runlog.setup import ClassifierSetup, ObjectiveSettings
from loop.tables.reading import read_table
from loop.task.rows import labelled_rows
from loop.task.spec import TaskSpec
from loop.task.splits import shuffled
from loop.text import count

_BUDGETS = {"token_budget", "cost_budget"}
# A batch may take a day. Answers that are older no longer show the model as it is.
_FRESH_SECONDS = 36 * 3600

Margin = Annotated[float | None, Option("The largest drop that still counts as `not_worse`.", "F")]


@dataclass
class Planner:
    """A planner gathers a comparison's rows, and what its variants have seen, into a
    first record.
    """

    spec: TaskSpec
    setup: ClassifierSetup
    notices: list[str]
    rows: list[Row] = field(default_factory=list)
    """These start as the task's own test rows, and lose those that a variant has seen."""
    exposure: Exposure = field(default_factory=Exposure)
    has_new_rows: bool = False
    unused_labels: list[str] = field(default_factory=list)
    """No row of the task has these labels, as far as that is known."""

    def test_on(self, test: AnyPath) -> None:
        """Takes the labelled rows of a file in place of the task's own."""
        spec, table = self.spec, read_table(Path(test), self.spec.texts)
        self.notices += table.notices
        if spec.id_column and table.find(spec.id_column) is None:
            spec = spec.model_copy(update={"id_column": None})
        rows = labelled_rows(table, spec, self.setup, self.notices, is_test=True)
        if not (sampled := [row for row in rows if not row.is_from_sheet]):
            raise LoopError(
                f"{table.path} is a sheet of `loop settle`, whose rows were chosen by where two "
                "prompts differ, so a score on them means nothing. Give it to `loop settle LOG "
                "--labels`, or train on it with `loop run --from LOG --add`"
            )
        self.rows, self.has_new_rows = shuffled(sampled, ""), True

    def leave_out(self, exposure: Exposure, name: str, remedy: str) -> None:
        """Drops the rows that the variant of this name has seen. `remedy` says how to
        get others.
        """
        shown = Exposure.shown_by("", self.setup.request)
        self.rows = drop_seen_rows(self.rows, exposure | shown, name, remedy, self.notices)
        self.exposure |= exposure

    def first_record(
        self, variants: Sequence[Variant], margin: float | None, recheck: Recheck | None = None
    ) -> ComparisonMetadata:
        spec, (a, b) = self.spec, variants
        return ComparisonMetadata(
            **dict(self.setup.without_rows()),
            run_id=uuid.uuid4().hex,
            timestamp=now(),
            task=spec.name,
            public=spec.data.public and self.exposure.is_public and not self.has_new_rows,
            tuned_on=self.exposure.record,
            unused_labels=self.unused_labels,
            columns=spec.source_columns,
            objective=ObjectiveSettings(**dict(spec.objective)),
            credit=None if self.has_new_rows else spec.data.credit,
            test_note=None if self.has_new_rows else spec.data.test_note,
            notices=list(dict.fromkeys(self.notices)),
            a=a,
            b=b,
            margin=margin,
            rows_hash=split_hash(self.rows),
            rows=self.rows,
            recheck=recheck,
        )


def checked_rows(rows: int) -> int:
    if rows < 1:
        raise LoopError(f"--rows is at least 1, and not {rows}")
    return rows


def checked_margin(margin: float | None) -> float | None:
    if margin is not None and not 0 <= margin < 1:
        raise LoopError(f"the margin is in the objective's units, such as 0.02, and not {margin}")
    return margin or None


def start_comparison(
    path: Path,
    metadata: ComparisonMetadata,
    predictors: dict[VariantId, Predictor],
    limits: CallLimits,
    callbacks: Callbacks,
) -> None:
    """Starts a comparison, or takes up the log that the same command left unfinished."""
    metadata = metadata.model_copy(update=limits.model_dump(include={*_BUDGETS, "batch"}))
    earlier = read_as(ComparisonLog, path) if ComparisonLog.is_in(path) else None
    if (
        earlier
        and not earlier.summary
        and _what_is_compared(earlier.metadata) == _what_is_compared(metadata)
    ):
        return _compare(path, earlier.metadata, predictors, limits, callbacks, earlier)
    if path.exists():
        raise LoopError(f"{path} already exists; choose another name for the log")
    return _compare(path, metadata, predictors, limits, callbacks, None)


def resume_comparison(
    log: ComparisonLog,
    model: ModelSpec | None,
    same_classifier: bool,
    changes: dict[str, Any],
    callbacks: Callbacks,
) -> None:
    if log.summary:
        return callbacks.notice("this comparison has finished")
    changes = {name: value for name, value in changes.items() if value is not None}
    if fixed := changes.keys() - CallLimits.model_fields.keys():
        raise LoopError(f"a comparison has no {', '.join(sorted(fixed))}")
    logged = log.budgets.model_dump(include=_BUDGETS) | {"batch": log.metadata.batch}
    predictors = of_comparison(log, model)
    for variant, predictor in predictors.items():
        if variant in log.answers and log.metadata.variants[variant].edition == 1:
            raise LoopError(
                f"{log.path} asked {variant} with version 0.1's requests, which are no longer "
                "sent. Run `loop versus` again, with another --out"
            )
        is_other = predictor.model.fingerprint != log.metadata.variants[variant].fingerprint
        if is_other and variant not in log.answers and not same_classifier:
            raise LoopError(
                f"{predictor.model.name} is not the classifier that this comparison began with. "
                "If it is the same, say so with --same-classifier (same_classifier=True)"
            )
    return _compare(
        log.path, log.metadata, predictors, CallLimits.parse(**logged | changes), callbacks, log
    )


def _what_is_compared(metadata: ComparisonMetadata) -> dict[str, Any]:
    varying = {"format_version", "run_id", "timestamp", "batch", "a", "b", *_BUDGETS}
    classifiers = {side: metadata.classifier(side).digest for side in VARIANT_IDS}
    return metadata.model_dump(exclude=varying) | classifiers


def _compare(
    path: Path,
    metadata: ComparisonMetadata,
    predictors: dict[VariantId, Predictor],
    limits: CallLimits,
    callbacks: Callbacks,
    earlier: ComparisonLog | None,
) -> None:
    # After a change of model, nothing that the earlier attempt kept may answer.
    voided = len(earlier.every(AnswersVoided)) if earlier else 0
    old, new = names = variant_names(metadata)
    aim = f"{metadata.open_objective().title} of {metadata.primary_axis}"
    job = Job(
        f"{metadata.run_id} {voided}" if voided else metadata.run_id,
        f"{metadata.task}: {new} against {old}, {aim} on {count(len(metadata.rows), 'row')}",
        metadata.notices,
        limits,
        callbacks,
    )
    with closing(Journal(path)) as journal:
        log = _ComparisonWriter(journal, metadata, predictors, job, earlier)
        done = scoring_pass(
            job,
            {f"Scoring {x}": predictors[side] for x, side in zip(names, VARIANT_IDS, strict=True)},
            [*map(Item.of, metadata.rows)],
            compares=True,
            judged=judged_by(metadata, metadata.rows),
            log=log,
        )
        summary = summarize(metadata, log.answers)
        journal.append(summary.model_copy(update={"model_check": done.check}))


class _ComparisonWriter:
    """This keeps each variant's answers in the log as soon as its pass has ended."""

    def __init__(
        self,
        journal: Journal,
        metadata: ComparisonMetadata,
        predictors: dict[VariantId, Predictor],
        job: Job,
        earlier: ComparisonLog | None,
    ) -> None:
        self.answers = earlier.answers if earlier else {}
        self._payments = earlier.payments if earlier else []
        self._journal, self._metadata, self._predictors = journal, metadata, predictors
        self._job, self._earlier = job, earlier

    def answered(self, place: int) -> tuple[Answers, Provenance] | None:
        given = self.answers.get(VARIANT_IDS[place])
        return (given.predictions[self._metadata.primary_axis or ""], given) if given else None

    def spent(self) -> Amount:
        return sum((Amount(x.usage.tokens, x.cost or 0) for x in self._payments), Amount())

    def begin(self) -> None:
        journal, earlier, callbacks = self._journal.open(), self._earlier, self._job.callbacks
        journal.begin(self._metadata, earlier, callbacks)
        budgets = self._job.limits.model_dump(include=_BUDGETS)
        if earlier and budgets != earlier.budgets.model_dump(include=_BUDGETS):
            journal.append(RunResumed(**budgets, timestamp=now()))
        callbacks.tell("writing", log=journal.path)
        remember_variants(self._metadata.run_id, self._predictors)

    def add(self, place: int, scored: Scored) -> None:
        record = variant_answers(self._metadata, VARIANT_IDS[place], scored)
        self.answers[record.side] = record
        self._payments.append(record)
        self._journal.append(record)

    def void(self, error: ModelChanged, paid: Paid) -> None:
        self._journal.append(AnswersVoided(reason=str(error), **dict(paid)))


def variant_answers(
    metadata: ComparisonMetadata, side: VariantId, scored: Scored
) -> VariantAnswers:
    """Converts a pass into a comparison's record, with the axes that the rows can judge."""
    rows, predictions, bill = metadata.rows, scored.predictions, scored.bill
    own_axis, axes = scored.classifier.template.primary, metadata.open_axes()
    answers = {
        name: given
        for name, given in by_axis(predictions).items()
        if name in axes and all(x is None or axes[name].holds(x) for x in given)
    } | {metadata.primary_axis or "": list(scored.answers)}
    asked = len(set(map(Item.of, rows)))
    dollars = bill.dollars if bill else 0 if scored.classifier.model.price else None
    abstains = threshold_of(metadata.variants[side])
    return VariantAnswers(
        side=side,
        predictions=answers,
        score=split_score(metadata, rows, answers),
        unanswered={row.id: p.cause for row, p in zip(rows, predictions, strict=True) if p.cause},
        confidences=[each.confidence(own_axis) for each in predictions] if abstains else [],
        notices=scored.notices,
        cost_per_thousand=None if dollars is None else round_score(1000 * dollars / asked),
        tokens_per_row=round_score(bill.tokens / asked) if bill else None,
        **dict(scored.paid) | dict(scored.provenance),
    )


@contextmanager
def fresh_sample(job: str) -> Iterator[int]:
    """Yields a secret `sample` number, which keeps every cached reply out of some work.

    The number lasts until the block has ended well, so work that is cut short pays nothing twice.
    """
    note = cache_folder() / "unfinished" / hashlib.sha256(os.fsencode(job)).hexdigest()[:32]
    yield _number(note)
    note.unlink(missing_ok=True)


def _number(note: Path) -> int:
    with suppress(OSError, ValueError):
        if time.time() - note.stat().st_mtime < _FRESH_SECONDS:
            return int(note.read_bytes())
    number = 1 + secrets.randbelow(2**52)
    write_file(note, str(number), replaces=ANYTHING)
    return number
