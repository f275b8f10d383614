"""From a run's log, and what the user changes, to the comparison that rechecks it."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from loop.analysis.follow_ups import log_id
from loop.decide.exposure.held_out import exposure_of_iteration, untuned
from loop.decide.inputs import GivenPrompt, given_prompt, rows_of_test_file
from loop.decide.logged_task import logged_spec
from loop.errors import LoopError
from loop.inference import logged
from loop.inference.predictor import Predictor
from loop.models.model import Model
from loop.models.resolution import ModelSpec, resolve_model
from loop.placeholders import placeholders
from loop.runlog.assemble import now
from loop.runlog.comparisons import (
    ComparisonMetadata,
    PromisedRow,
    Recheck,
    Variant,
    VariantAnswers,
)
from loop.runlog.derived import split_hash, split_score
from loop.runlog.reader import RunLog
from loop.runlog.records import AxisAnswers, Row


@dataclass(frozen=True)
class RecheckRequest:
    """As the user gave it. What is `None` stays as in the log."""

    prompt: str | None = None
    model: ModelSpec | None = None
    test: Path | None = None
    margin: float | None = None


@dataclass(frozen=True)
class RecheckPlan:
    metadata: ComparisonMetadata
    logged_answers: VariantAnswers | None
    """`None` on new rows, which the log has not answered."""
    predictor: Predictor


def plan_recheck(log: RunLog, given: RecheckRequest) -> RecheckPlan:
    source, on_c, notices = log.metadata, _held_out_answers(log), list[str]()
    exposure = exposure_of_iteration(log, log.best)
    edited = given_prompt(given.prompt, [log.path.parent], notices)
    predictor = _predictor(log, given.model, edited)
    rows, promised = source.scored_rows["C"], []
    if given.test:
        rows = rows_of_test_file(given.test, logged_spec(source), source, notices)
        rows = untuned(rows, exposure, "the winner", "give newer rows", notices)
        promised = _promised(log, on_c)
    if edited:
        rows = untuned(rows, edited.exposure, edited.source, "--test FILE gives new rows", notices)
        exposure |= edited.exposure
    metadata = ComparisonMetadata(
        **dict(source.without_rows()),
        run_id=uuid.uuid4().hex,
        timestamp=now(),
        task=source.task,
        public=source.public and exposure.is_public and not given.test,
        tuned_on=exposure.record,
        columns=source.columns,
        objective=source.objective,
        credit=None if given.test else source.credit,
        test_note=None if given.test else source.test_note,
        notices=list(dict.fromkeys(notices)),
        a=_logged_variant(log),
        b=predictor.record,
        margin=given.margin,
        rows_hash=split_hash(rows),
        rows=rows,
        recheck=Recheck(
            log=log.path.name,
            log_id=log_id(log),
            logged_at=source.timestamp,
            logged_models=log.served_models,
            promised=promised,
        ),
    )
    return RecheckPlan(metadata, None if given.test else _as_logged(log, on_c, rows), predictor)


def _held_out_answers(log: RunLog) -> AxisAnswers:
    logged.require_classifier(log)
    if log.summary is None:
        raise LoopError(f"{log.path} is unfinished, so it has no result to recheck")
    if log.summary.model_changed:
        raise LoopError(f"{log.path} has no result to recheck: its model changed during the run")
    if (answers := (log.iterations[log.best].predictions or {}).get("C")) is None:
        raise LoopError(f"{log.path} does not hold its winner's answers on C")
    return answers


def _predictor(log: RunLog, given: ModelSpec | None, edited: GivenPrompt | None) -> Predictor:
    model = resolve_model(given) if given else logged.run_model(log)
    if model.name == log.metadata.model:
        logged.require_known_request(log, model)
    predictor = logged.of_iteration(log, log.best, model)
    if edited is None:
        return predictor
    needed = placeholders(predictor.prompt) if log.metadata.prompt_is_message else None
    if needed is not None and placeholders(edited.text) != needed:
        raise LoopError(f"{edited.source} does not have the placeholders of the run's prompt")
    if edited.log:
        own = logged.of_iteration(edited.log, edited.iteration, model)
        return replace(own, template=predictor.template)
    return replace(predictor, prompt=edited.text, source=edited.source)


def _logged_variant(log: RunLog) -> Variant:
    """Its model is only described: it may be gone by now, and nothing asks it."""
    name = log.metadata.model
    model = Model(name, log.metadata.prices.get(name), "")
    record = logged.of_iteration(log, log.best, model).record
    return record.model_copy(update={"fingerprint": log.fingerprint})


def _as_logged(log: RunLog, on_c: AxisAnswers, rows: Sequence[Row]) -> VariantAnswers:
    places = {row.id: at for at, row in enumerate(log.metadata.scored_rows["C"])}
    answers = {axis: [given[places[row.id]] for row in rows] for axis, given in on_c.items()}
    blank = log.iterations[log.best].unanswered
    return VariantAnswers(
        side="a",
        predictions=answers,
        score=split_score(log.metadata, rows, answers),
        unanswered={row.id: row.cause for row in blank if row.split == "C"},
        served_models=log.served_models,
        cost=0,
    )


def _promised(log: RunLog, on_c: AxisAnswers) -> list[PromisedRow]:
    rows, axis = log.metadata.scored_rows["C"], log.metadata.primary_axis or ""
    groups = {row.group: at for at, row in enumerate(rows) if row.group}
    return [
        PromisedRow(truth=row.labels[axis], answer=answer, group=groups.get(row.group or ""))
        for row, answer in zip(rows, on_c[axis], strict=True)
    ]
