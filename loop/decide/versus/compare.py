"""Asks both sides of a comparison about its rows, and writes its log. New or taken up again."""

from dataclasses import replace
from pathlib import Path
from typing import Any

from loop.analysis.versus import summarize
from loop.decide.asking import Asker, CallLimits, Desk, open_desk
from loop.decide.contenders import Entrant, of_question
from loop.errors import LoopError
from loop.events import Callbacks, Event
from loop.metrics.objective import round_score
from loop.models.budget import Amount
from loop.models.resolution import ModelSpec
from loop.optimize.opening import repair
from loop.optimize.reopening import program_of, remember
from loop.present.numbers import count
from loop.runlog.assemble import now
from loop.runlog.comparisons import VARIANT_IDS, ComparisonMetadata, VariantAnswers, VariantId
from loop.runlog.derived import split_score
from loop.runlog.items import Item
from loop.runlog.journal import Journal
from loop.runlog.lines import log_kind
from loop.runlog.question_reader import ComparisonLog, read_comparison
from loop.runlog.records import RunResumed

_BUDGETS = {"token_budget", "cost_budget"}


def start_comparison(
    path: Path,
    metadata: ComparisonMetadata,
    entrants: dict[VariantId, Entrant],
    spending: CallLimits,
    callbacks: Callbacks,
) -> None:
    """The same command, given again, takes up the log that it left unfinished."""
    metadata = metadata.model_copy(update=spending.model_dump(include={*_BUDGETS, "batch"}))
    earlier = read_comparison(path) if log_kind(path) == "comparison" else None
    if earlier and not earlier.summary and _question(earlier.metadata) == _question(metadata):
        return _compare(path, earlier.metadata, entrants, spending, callbacks, earlier)
    if path.exists():
        raise LoopError(f"{path} already exists; choose another name for the log")
    return _compare(path, metadata, entrants, spending, callbacks, None)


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
    entrants = of_question(log.metadata, model)
    for side, entrant in entrants.items():
        is_other = entrant.model.fingerprint != log.metadata.sides[side].fingerprint
        if is_other and side not in log.answers and not same_classifier:
            raise LoopError(
                f"{entrant.model.name} is not the classifier that this comparison began with. "
                "If it is the same, say so with --same-classifier (same_classifier=True)"
            )
    return _compare(
        log.path, log.metadata, entrants, CallLimits.parse(**logged | changes), callbacks, log
    )


def _question(metadata: ComparisonMetadata) -> dict[str, Any]:
    return metadata.model_dump(exclude={"run_id", "timestamp", "batch", *_BUDGETS})


def _compare(
    path: Path,
    metadata: ComparisonMetadata,
    entrants: dict[VariantId, Entrant],
    spending: CallLimits,
    caller: Callbacks,
    earlier: ComparisonLog | None,
) -> None:
    """Nothing is written until the models have opened."""
    answers, notices = earlier.answers if earlier else {}, list[str]()
    items = [Item.of(row) for row in metadata.rows]
    with open_desk(spending, _noting(caller, notices), metadata.run_id) as desk:
        askers = dict(zip(VARIANT_IDS, desk.open(entrants.values()), strict=True))
        waiting = [side for side in VARIANT_IDS if side not in answers]
        aim = f"{metadata.open_objective().title} of {metadata.primary_axis}"
        expected = desk.announce(
            f"{metadata.task}: B against A, {aim} on {count(len(items), 'row')}",
            (askers[side].forecast(set(items)) for side in waiting),
        )
        for notice in metadata.notices:
            caller.notice(notice)
        with Journal(path) as journal:
            _begin_writing(journal, metadata, spending, earlier, caller)
            programs = {f"model_{side}": program_of(e.model) for side, e in entrants.items()}
            remember(metadata.run_id, programs)
            for side in waiting:
                spent = (Amount(given.usage.tokens, given.cost or 0) for given in answers.values())
                desk.charge_to(f"{metadata.run_id}:{side}", sum(spent, Amount()))
                if side == waiting[0]:
                    desk.require_room(expected)
                answered = _ask_side(metadata, side, askers[side], desk)
                answers[side] = answered.model_copy(update={"notices": notices.copy()})
                journal.append(answers[side])
                notices.clear()
            journal.append(summarize(metadata, answers))


def _noting(caller: Callbacks, notices: list[str]) -> Callbacks:
    def pass_on(event: Event) -> None:
        if event.kind == "notice":
            notices.append(event.message)
        caller.tell(event.kind, event.message, **event.data)

    return replace(caller, on_event=pass_on)


def _begin_writing(
    journal: Journal,
    metadata: ComparisonMetadata,
    spending: CallLimits,
    earlier: ComparisonLog | None,
    callbacks: Callbacks,
) -> None:
    budgets = spending.model_dump(include=_BUDGETS)
    if earlier is None:
        journal.create(metadata)
    else:
        repair(journal, earlier, callbacks)
        if budgets != earlier.budgets.model_dump(include=_BUDGETS):
            journal.append(RunResumed(**budgets, timestamp=now()))
    callbacks.tell("writing", log=journal.path)


def _ask_side(
    metadata: ComparisonMetadata, side: VariantId, asker: Asker, desk: Desk
) -> VariantAnswers:
    rows, model = metadata.rows, asker.entrant.model
    items = [Item.of(row) for row in rows]
    desk.callbacks.working(f"Asking {side.upper()}", len(items))
    answers = asker.ask(items)
    axes = dict.fromkeys(axis for answer in answers for axis in answer.labels)
    predictions = {axis: [answer.labels.get(axis) for answer in answers] for axis in axes}
    bill, asked = asker.bill, len(set(items))
    dollars = bill.dollars if bill else 0 if model.price else None
    return VariantAnswers(
        side=side,
        predictions=predictions,
        score=split_score(metadata, rows, predictions),
        unanswered={row.id: a.cause for row, a in zip(rows, answers, strict=True) if a.cause},
        cost_per_thousand=None if dollars is None else round_score(1000 * dollars / asked),
        tokens_per_row=round_score(bill.tokens / asked) if bill else None,
        **dict(desk.paid()),
    )
