"""Asks both variants of a comparison about its rows, and writes its log. New or taken up again.

Keeps every cached reply out of some work, without making a cut cost its calls twice.
"""

import hashlib
import os
import secrets
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from loop.comparisons.versus_result import both_variants, summarize
from loop.errors import LoopError, ModelChanged
from loop.events import Callbacks
from loop.inference.classifier import Predictor
from loop.inference.limits import CallLimits
from loop.inference.logged import of_comparison, remember_variants
from loop.inference.session import Session
from loop.inference.template import by_axis
from loop.installation import cache_folder
from loop.metrics.counts import Answers, Value
from loop.metrics.objectives import Objective, round_score
from loop.models.budget import Amount
from loop.models.resolution import ModelSpec
from loop.outputs import ANYTHING, write_file
from loop.reports.names import variant_names
from loop.runlog.comparisons import (
    VARIANT_IDS,
    AnswersVoided,
    ComparisonMetadata,
    Paid,
    VariantAnswers,
    VariantId,
)
from loop.runlog.derived import now, split_score
from loop.runlog.journal import Journal
from loop.runlog.reader import ComparisonLog, read_as
from loop.runlog.records import Item, RunResumed
from loop.text import count

_BUDGETS = {"token_budget", "cost_budget"}


# A batch may take a day. Answers that are older no longer show the model as it is.
_FRESH_SECONDS = 36 * 3600


def start_comparison(
    path: Path,
    metadata: ComparisonMetadata,
    predictors: dict[VariantId, Predictor],
    limits: CallLimits,
    callbacks: Callbacks,
) -> None:
    """The same command, given again, takes up the log that it left unfinished."""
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
    predictors = of_comparison(log.metadata, model)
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
    return metadata.model_dump(
        exclude={"format_version", "run_id", "timestamp", "batch", *_BUDGETS}
    )


def _compare(
    path: Path,
    metadata: ComparisonMetadata,
    predictors: dict[VariantId, Predictor],
    limits: CallLimits,
    callbacks: Callbacks,
    earlier: ComparisonLog | None,
) -> None:
    """Nothing is written until the models have opened."""
    answers = earlier.answers if earlier else {}
    payments = earlier.payments if earlier else []
    items = [Item.of(row) for row in metadata.rows]
    budgets = limits.model_dump(include=_BUDGETS)
    # After a change of model, nothing that the earlier attempt kept may answer.
    voided = len(earlier.every(AnswersVoided)) if earlier else 0
    job = f"{metadata.run_id} {voided}" if voided else metadata.run_id
    with Session(limits, callbacks, job, checkpoints=True) as session:
        session.open(*predictors.values())
        for variant, given in answers.items():
            session.expect(predictors[variant].model, given.served_models)
        waiting = [variant for variant in VARIANT_IDS if variant not in answers]
        old, new = variant_names(metadata)
        aim = f"{metadata.open_objective().title} of {metadata.primary_axis}"
        expected = session.announce(
            f"{metadata.task}: {new} against {old}, {aim} on {count(len(items), 'row')}",
            (session.forecast(predictors[variant], set(items)) for variant in waiting),
            metadata.notices,
        )
        with Journal(path) as journal, _voiding_on_change(journal, session):
            journal.begin(metadata, earlier, callbacks)
            if earlier and budgets != earlier.budgets.model_dump(include=_BUDGETS):
                journal.append(RunResumed(**budgets, timestamp=now()))
            callbacks.tell("writing", log=path)
            remember_variants(metadata.run_id, predictors)
            for variant in waiting:
                session.begin_step(variant, _total(payments))
                if variant == waiting[0]:
                    session.require_room(expected)
                answers[variant] = ask_variant(metadata, variant, predictors[variant], session)
                payments.append(answers[variant])
                journal.append(answers[variant])
            session.begin_step("model check", _total(payments))
            sheet = both_variants(metadata, answers)
            judged = sheet.objective, sheet.truth
            require_one_model(
                session, predictors, items, (sheet.answers[0], sheet.answers[1]), judged
            )
            summary = summarize(metadata, answers)
            journal.append(summary.model_copy(update={"model_check": session.paid()}))


def require_one_model(
    session: Session,
    predictors: dict[VariantId, Predictor],
    items: Sequence[Item],
    answers: tuple[Answers, Answers],
    judged: tuple[Objective, Sequence[Value]] | None = None,
) -> None:
    """`judged` are the objective and the truth, where the rows have labels."""
    if evidence := session.model_change(predictors["a"], predictors["b"], items, answers, judged):
        raise ModelChanged(
            f"{predictors['a'].model.name} changed between the two prompts ({evidence}), so there "
            "is no verdict. Run the same command again to score both anew"
        )


@contextmanager
def _voiding_on_change(journal: Journal, session: Session) -> Iterator[None]:
    try:
        yield
    except ModelChanged as error:
        journal.append(AnswersVoided(reason=str(error), **dict(session.paid())))
        raise


def _total(payments: Iterable[Paid]) -> Amount:
    return sum((Amount(paid.usage.tokens, paid.cost or 0) for paid in payments), Amount())


def ask_variant(
    metadata: ComparisonMetadata, variant: VariantId, predictor: Predictor, session: Session
) -> VariantAnswers:
    rows, model = metadata.rows, predictor.model
    items = [Item.of(row) for row in rows]
    name = variant_names(metadata)[VARIANT_IDS.index(variant)]
    predictions = session.predict(predictor, items, f"Scoring {name}")
    answers, bill, asked = by_axis(predictions), session.take_bill(model), len(set(items))
    dollars = bill.dollars if bill else 0 if model.price else None
    return VariantAnswers(
        side=variant,
        predictions=answers,
        score=split_score(metadata, rows, answers),
        unanswered={row.id: p.cause for row, p in zip(rows, predictions, strict=True) if p.cause},
        notices=session.take_notices(),
        cost_per_thousand=None if dollars is None else round_score(1000 * dollars / asked),
        tokens_per_row=round_score(bill.tokens / asked) if bill else None,
        **dict(session.paid()) | dict(session.take_provenance(model)),
    )


@contextmanager
def fresh_sample(job: str) -> Iterator[int]:
    """A secret `sample` number for a `Session`. It lasts until the block has ended well."""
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
