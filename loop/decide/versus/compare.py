"""Asks both sides of a comparison about its rows, and writes its log. New or taken up again."""

from pathlib import Path
from typing import Any

from loop.analysis.versus import summarize
from loop.errors import LoopError
from loop.events import Callbacks
from loop.inference.limits import CallLimits
from loop.inference.logged import of_comparison, remember_variants
from loop.inference.prediction import by_axis
from loop.inference.predictor import Predictor
from loop.inference.session import Session
from loop.metrics.objective import round_score
from loop.models.budget import Amount
from loop.models.resolution import ModelSpec
from loop.present.numbers import count
from loop.runlog.assemble import now
from loop.runlog.comparison_logs import ComparisonLog
from loop.runlog.comparisons import VARIANT_IDS, ComparisonMetadata, VariantAnswers, VariantId
from loop.runlog.derived import split_score
from loop.runlog.items import Item
from loop.runlog.journal import Journal
from loop.runlog.reader import log_kind, read_as
from loop.runlog.records import RunResumed

_BUDGETS = {"token_budget", "cost_budget"}


def start_comparison(
    path: Path,
    metadata: ComparisonMetadata,
    predictors: dict[VariantId, Predictor],
    limits: CallLimits,
    callbacks: Callbacks,
) -> None:
    """The same command, given again, takes up the log that it left unfinished."""
    metadata = metadata.model_copy(update=limits.model_dump(include={*_BUDGETS, "batch"}))
    earlier = read_as(ComparisonLog, path) if log_kind(path) == "comparison" else None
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
    for side, predictor in predictors.items():
        if side in log.answers and log.metadata.sides[side].edition == 1:
            raise LoopError(
                f"{log.path} asked {side} with version 0.1's requests, which are no longer sent. "
                "Run `loop versus` again, with another --out"
            )
        is_other = predictor.model.fingerprint != log.metadata.sides[side].fingerprint
        if is_other and side not in log.answers and not same_classifier:
            raise LoopError(
                f"{predictor.model.name} is not the classifier that this comparison began with. "
                "If it is the same, say so with --same-classifier (same_classifier=True)"
            )
    return _compare(
        log.path, log.metadata, predictors, CallLimits.parse(**logged | changes), callbacks, log
    )


def _what_is_compared(metadata: ComparisonMetadata) -> dict[str, Any]:
    return metadata.model_dump(exclude={"run_id", "timestamp", "batch", *_BUDGETS})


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
    items = [Item.of(row) for row in metadata.rows]
    budgets = limits.model_dump(include=_BUDGETS)
    with Session(limits, callbacks, metadata.run_id, checkpoints=True) as session:
        session.open(*predictors.values())
        waiting = [side for side in VARIANT_IDS if side not in answers]
        aim = f"{metadata.open_objective().title} of {metadata.primary_axis}"
        expected = session.announce(
            f"{metadata.task}: B against A, {aim} on {count(len(items), 'row')}",
            (session.forecast(predictors[side], set(items)) for side in waiting),
            metadata.notices,
        )
        with Journal(path) as journal:
            journal.begin(metadata, earlier, callbacks)
            if earlier and budgets != earlier.budgets.model_dump(include=_BUDGETS):
                journal.append(RunResumed(**budgets, timestamp=now()))
            callbacks.tell("writing", log=path)
            remember_variants(metadata.run_id, predictors)
            for side in waiting:
                spent = (Amount(given.usage.tokens, given.cost or 0) for given in answers.values())
                session.begin_step(side, sum(spent, Amount()))
                if side == waiting[0]:
                    session.require_room(expected)
                answers[side] = _ask_variant(metadata, side, predictors[side], session)
                journal.append(answers[side])
            journal.append(summarize(metadata, answers))


def _ask_variant(
    metadata: ComparisonMetadata, side: VariantId, predictor: Predictor, session: Session
) -> VariantAnswers:
    rows, model = metadata.rows, predictor.model
    items = [Item.of(row) for row in rows]
    predictions = session.predict(predictor, items, f"Asking {side.upper()}")
    answers, bill, asked = by_axis(predictions), session.take_bill(model), len(set(items))
    dollars = bill.dollars if bill else 0 if model.price else None
    return VariantAnswers(
        side=side,
        predictions=answers,
        score=split_score(metadata, rows, answers),
        unanswered={row.id: p.cause for row, p in zip(rows, predictions, strict=True) if p.cause},
        notices=session.take_notices(),
        cost_per_thousand=None if dollars is None else round_score(1000 * dollars / asked),
        tokens_per_row=round_score(bill.tokens / asked) if bill else None,
        **dict(session.paid()),
    )
