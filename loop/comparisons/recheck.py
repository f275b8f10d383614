"""`recheck` says whether a run's classifier, or its replacement, is as good as the log says.

It asks the model afresh, past every cache, and can report to CI in files that quote no row.
"""

import threading
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Any

from loop.comparisons.asking import Planner, checked_margin, fresh_sample, variant_answers
from loop.comparisons.versus_result import VersusResult, summarize, variant_table, versus_result
from loop.errors import LoopError
from loop.evals.ci_files import CiFiles, junit_case, junit_document
from loop.evals.results import reporting_to
from loop.evals.summary import EvalSummary, SummaryTable
from loop.events import Callbacks, OnEvent
from loop.inference import logged
from loop.inference.classifier import Predictor
from loop.inference.limits import CallLimits
from loop.inference.logged import remember_variants
from loop.inference.scoring import Job, scoring_pass
from loop.inference.sources import (
    LogOrIteration,
    LogSource,
    classifier_of,
    read_log_source,
    read_source,
)
from loop.models.resolution import AnyPrecision, ModelSpec
from loop.options import AnyPath, AnyTable, JunitFile, LogBeside, MarkdownFile, Option, takes
from loop.outputs import check_output, unused_path
from loop.reports.calibration import confidences
from loop.reports.findings import verdict_on
from loop.reports.headlines import won_by_a_floor
from loop.reports.kinds import require_intact
from loop.reports.names import floor_name, new_label_command
from loop.runlog.comparisons import (
    ComparisonMetadata,
    PromisedRow,
    Recheck,
    Variant,
    VariantAnswers,
)
from loop.runlog.derived import split_score
from loop.runlog.journal import write_log
from loop.runlog.reader import ComparisonLog, read_as
from loop.runlog.records import AxisAnswers, Item, Row
from loop.tables.frames import accepts_frames
from loop.task.rows import labels_of_a_log
from loop.task.spec import logged_spec
from loop.task.splits import unused_labels
from loop.text import count


@dataclass(frozen=True)
class RecheckPlan:
    metadata: ComparisonMetadata
    logged_answers: VariantAnswers | None
    """This is `None` on new rows, which the log has not answered."""
    predictor: Predictor


def plan_recheck(
    source: LogSource,
    prompt: AnyPath | None,
    model: ModelSpec | None,
    test: AnyPath | None,
    margin: float | None,
) -> RecheckPlan:
    """Plans to ask about C with the log's own classifier, but for what the user has changed."""
    log, notices = source.log, list[str]()
    metadata, on_c = log.metadata, _held_out_answers(source)
    checked = read_source(prompt, notices) if prompt else source
    predictor = classifier_of(checked, model, source, notices)
    if predictor.model.name == metadata.model:
        logged.require_known_request(log, predictor.model)
    if source.is_winner and verdict_on(log)[0] == "worse" and not won_by_a_floor(log):
        notices.append(
            f"{source.name} scored worse than its own baseline, and a recheck only says whether "
            "it still scores as it did"
        )
    planner = Planner(logged_spec(metadata), metadata, notices, metadata.scored_rows["C"])
    planner.unused_labels = unused_labels(metadata.rows or {}, metadata.open_primary_axis())
    if test:
        with labels_of_a_log(
            metadata, lambda label: new_label_command(source.as_typed, {"--add": test}, [label])
        ):
            planner.test_on(test)
        planner.leave_out(source.exposure(), "the winner", "give newer rows")
    else:
        planner.exposure = source.exposure()
    if checked is not source:
        exposure = checked.exposure([log.path.parent])
        planner.leave_out(exposure, checked.name, "--test FILE gives new rows")
    # Its model is only described: it may be gone by now, and nothing asks it.
    price = metadata.prices.get(metadata.model)
    as_logged = Variant.of(log.classifier(source.iteration), source.name, price=price)
    recheck = Recheck(
        log=log.path.name,
        log_id=log.id,
        logged_at=metadata.timestamp,
        logged_models=log.served_models,
        promised=_promised(source, on_c) if test else [],
    )
    first = planner.first_record([as_logged, predictor.record], margin, recheck)
    return RecheckPlan(first, None if test else _as_logged(source, on_c, first.rows), predictor)


def _held_out_answers(source: LogSource) -> AxisAnswers:
    log = source.log
    logged.require_classifier(log)
    if log.summary is None:
        raise LoopError(f"{log.path} is unfinished, so it has no result to recheck")
    if log.summary.model_changed:
        raise LoopError(f"{log.path} has no result to recheck: its model changed during the run")
    if (answers := (source.step.predictions or {}).get("C")) is None:
        whose = "its winner's" if source.is_winner else f"iteration {source.iteration}'s"
        raise LoopError(f"{log.path} does not hold {whose} answers on C")
    return answers


def _confidences(source: LogSource) -> list[float | None]:
    """Returns those of the logged answers on C, if the classifier abstains."""
    rule = source.step.calibration
    if not (rule and rule.min_confidence and "C" in source.step.probabilities):
        return []
    return [sure or None for sure, _ in confidences(source.log.metadata, source.step, "C")]


def _as_logged(source: LogSource, on_c: AxisAnswers, rows: Sequence[Row]) -> VariantAnswers:
    log, sure = source.log, _confidences(source)
    places = {row.id: at for at, row in enumerate(log.metadata.scored_rows["C"])}
    answers = {axis: [given[places[row.id]] for row in rows] for axis, given in on_c.items()}
    return VariantAnswers(
        side="a",
        predictions=answers,
        score=split_score(log.metadata, rows, answers),
        unanswered={row.id: row.cause for row in source.step.unanswered if row.split == "C"},
        confidences=[sure[places[row.id]] for row in rows] if sure else [],
        served_models=log.served_models,
        cost=0,
    )


def _promised(source: LogSource, on_c: AxisAnswers) -> list[PromisedRow]:
    metadata = source.log.metadata
    rows, axis = metadata.scored_rows["C"], metadata.primary_axis or ""
    groups = {row.group: at for at, row in enumerate(rows) if row.group}
    return [
        PromisedRow(
            truth=row.labels[axis],
            answer=answer,
            group=groups.get(row.group or ""),
            confidence=sure,
        )
        for row, answer, sure in zip_longest(rows, on_c[axis], _confidences(source))
    ]


def run_recheck(path: Path, plan: RecheckPlan, limits: CallLimits, callbacks: Callbacks) -> None:
    """Asks the model and writes the log. If it is cut short, the same recheck pays
    nothing twice.
    """
    check_output(path)
    logged_limits = limits.model_dump(include={"token_budget", "cost_budget", "batch"})
    metadata, predictor = plan.metadata.model_copy(update=logged_limits), plan.predictor
    name = f"recheck {predictor.spec.digest} {metadata.rows_hash}"
    title = (
        f"Rechecking {predictor.source} on {predictor.model.name}: "
        f"{metadata.open_objective().title} on {count(len(metadata.rows), 'row')}"
    )
    with fresh_sample(name) as number:
        job = Job(name, title, metadata.notices, limits, callbacks, number)
        items = [*map(Item.of, metadata.rows)]
        (scored,) = scoring_pass(job, {"Scoring the recheck": predictor}, items).scored
        answers = [*filter(None, [plan.logged_answers]), variant_answers(metadata, "b", scored)]
        summary = summarize(metadata, {given.side: given for given in answers})
        write_log(path, [metadata, *answers, summary])
    remember_variants(metadata.run_id, {"a": predictor, "b": predictor})


def write_reports(files: CiFiles, metadata: ComparisonMetadata, result: VersusResult) -> None:
    """Writes a test for the drop and for each floor, so one fails exactly when it exits 2."""
    objective, subject = metadata.open_objective(), metadata.a.source
    drop = result.headline if result.verdict == "worse" else None
    tests = [junit_case(subject, f"threshold: no drop in {objective.title}", drop)]
    for name in (floor_name(*floor) for floor in objective.floors):
        failure = f"it misses {name}" if name in result.missed_floors else None
        tag = "failure"
        if name in result.unmeasured_floors:
            failure, tag = "not measured: no row has its label", "skipped"
        tests.append(junit_case(subject, f"threshold: {name}", failure, tag=tag))
    header, *rows = variant_table(result, objective.title)
    summary = EvalSummary(
        "pass" if result.held else "fail",
        f"recheck of {subject}",
        [f"Run: {result.log.name}", result.headline, *result.notes],
        [SummaryTable("Scores", header, rows)],
    )
    files.write(junit_document("recheck", tests), summary)


@accepts_frames("test")
@takes(CallLimits)
def recheck(
    log: LogOrIteration,
    *,
    prompt: Annotated[
        AnyPath | None,
        Option("An edited prompt or request, or another log. Default: the winner.", "X"),
    ] = None,
    model: Annotated[
        ModelSpec | None, Option("Another model to test. Default: the run's.", "M")
    ] = None,
    precision: AnyPrecision = None,
    test: Annotated[AnyTable | None, Option("New labelled rows, in place of C.", "FILE")] = None,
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
    with reporting_to(Path(), junit, markdown) as files:
        spending, source = CallLimits.parse(**limits), read_log_source(log)
        require_intact(source.log)
        model = logged.model_to_use(source.log, model, precision)
        plan = plan_recheck(source, prompt, model, test, checked_margin(margin))
        path = Path(out) if out else _unused_path(source.log.path)
        run_recheck(path, plan, spending, Callbacks(on_event, cancel))
        result = versus_result(read_as(ComparisonLog, path))
        write_reports(files, plan.metadata, result)
    return result


def _unused_path(log: Path) -> Path:
    """Names a log beside the run's, where its report and its page will find it."""
    return unused_path(log.with_name(f"{log.stem}.recheck-{datetime.now():%Y%m%d-%H%M%S}.jsonl"))
