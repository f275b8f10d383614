"""From a run's log, and what the user changes, to the comparison that rechecks it.

Asks the model afresh, past every cache, and writes the recheck's log whole.

A recheck as the JUnit and Markdown files that CI reads. Neither quotes a row.

`recheck`: whether a run's winner is still as good as its log says.
"""

import hashlib
import os
import threading
import uuid
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any

from loop.comparisons.asking import ask_variant, fresh_sample
from loop.comparisons.inputs import GivenPrompt, checked_margin, given_prompt, rows_of_test_file
from loop.comparisons.versus_result import VersusResult, summarize, variant_table, versus_result
from loop.errors import LoopError
from loop.evals.ci_files import CiFiles, junit_case, junit_document
from loop.evals.summary import EvalSummary, SummaryTable
from loop.events import Callbacks, OnEvent
from loop.inference import logged
from loop.inference.classifier import Predictor
from loop.inference.limits import CallLimits
from loop.inference.logged import remember_variants
from loop.inference.seen_rows import drop_seen_rows, exposure_of_iteration
from loop.inference.session import Session
from loop.models.model import Model
from loop.models.resolution import ModelSpec, resolve_model
from loop.options import AnyPath, JunitFile, LogBeside, LogPath, MarkdownFile, Option, takes
from loop.outputs import check_output, unused_path
from loop.placeholders import placeholders
from loop.redaction import redact
from loop.reports.kinds import intact_log
from loop.reports.names import floor_name
from loop.runlog.comparisons import (
    ComparisonMetadata,
    PromisedRow,
    Recheck,
    Variant,
    VariantAnswers,
)
from loop.runlog.derived import now, split_hash, split_score
from loop.runlog.journal import write_log
from loop.runlog.reader import ComparisonLog, RunLog, read_as
from loop.runlog.records import AxisAnswers, Item, Row
from loop.task.spec import logged_spec
from loop.text import count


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
        rows = drop_seen_rows(rows, exposure, "the winner", "give newer rows", notices)
        promised = _promised(log, on_c)
    if edited:
        rows = drop_seen_rows(
            rows, edited.exposure, edited.source, "--test FILE gives new rows", notices
        )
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
            log_id=log.id,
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


def run_recheck(path: Path, plan: RecheckPlan, limits: CallLimits, callbacks: Callbacks) -> None:
    """If it is cut short, the same recheck takes up the replies that it has paid for."""
    check_output(path)
    logged_limits = limits.model_dump(include={"token_budget", "cost_budget", "batch"})
    metadata, predictor = plan.metadata.model_copy(update=logged_limits), plan.predictor
    asked = metadata.model_dump_json(include={"b", "rows_hash"})
    job = f"recheck {hashlib.sha256(asked.encode()).hexdigest()}"
    with fresh_sample(job) as number:
        with Session(limits, callbacks, job, sample=number, checkpoints=True) as session:
            session.open(predictor)
            expected = session.announce(
                f"Rechecking {predictor.source} on {predictor.model.name}: "
                f"{metadata.open_objective().title} on {count(len(metadata.rows), 'row')}",
                [session.forecast(predictor, set(map(Item.of, metadata.rows)))],
                metadata.notices,
            )
            session.require_room(expected)
            fresh = ask_variant(metadata, "b", predictor, session)
        answers = [*filter(None, [plan.logged_answers]), fresh]
        summary = summarize(metadata, {given.side: given for given in answers})
        write_log(path, [metadata, *answers, summary])
    remember_variants(metadata.run_id, {"a": predictor, "b": predictor})


def write_reports(files: CiFiles, metadata: ComparisonMetadata, result: VersusResult) -> None:
    """There is a test for the drop and for each floor, so one fails exactly when it exits 2."""
    objective, subject = metadata.open_objective(), metadata.a.source
    drop = result.headline if result.verdict == "worse" else None
    tests = [junit_case(subject, f"threshold: no drop in {objective.title}", drop)]
    for name in (floor_name(*floor) for floor in objective.floors):
        failure = f"it misses {name}" if name in result.missed_floors else None
        tests.append(junit_case(subject, f"threshold: {name}", failure))
    header, *rows = variant_table(result, objective.title)
    summary = EvalSummary(
        "pass" if result.held else "fail",
        f"recheck of {subject}",
        [f"Run: {result.log.name}", result.headline, *result.notes],
        [SummaryTable("Scores", header, rows)],
    )
    files.write(junit_document("recheck", tests), summary)


@takes(CallLimits)
def recheck(
    log: LogPath,
    *,
    prompt: Annotated[
        AnyPath | None, Option("An edited prompt. Default: the winner.", "FILE")
    ] = None,
    model: Annotated[
        ModelSpec | None, Option("Another model to test. Default: the run's.", "M")
    ] = None,
    test: Annotated[AnyPath | None, Option("New labelled rows, in place of C.", "FILE")] = None,
    margin: Annotated[
        float | None, Option("Pass a drop that is surely smaller than this.", "F")
    ] = None,
    out: LogBeside = None,
    junit: JunitFile = None,
    markdown: MarkdownFile = None,
    on_event: OnEvent | None = None,
    cancel: threading.Event | None = None,
    **limits: Any,
) -> VersusResult:
    """Score a run's best prompt again, and fail if it is worse than its log says.

    It asks the model afresh about C. The result's `held` is false after a drop or a missed floor.
    """
    files = CiFiles(Path(junit) if junit else None, Path(markdown) if markdown else None)
    files.check()
    try:
        request = RecheckRequest(
            os.fspath(prompt) if prompt else None,
            model,
            Path(test) if test else None,
            checked_margin(margin),
        )
        plan = plan_recheck(intact_log(Path(log)), request)
        path = Path(out) if out else _unused_path(Path(log))
        run_recheck(path, plan, CallLimits.parse(**limits), Callbacks(on_event, cancel))
    except LoopError as error:
        files.write_error("error", redact(str(error)))
        raise
    result = versus_result(read_as(ComparisonLog, path))
    write_reports(files, plan.metadata, result)
    return result


def _unused_path(log: Path) -> Path:
    """Beside the log, where its report and its page will find it."""
    return unused_path(log.with_name(f"{log.stem}.recheck-{datetime.now():%Y%m%d-%H%M%S}.jsonl"))
