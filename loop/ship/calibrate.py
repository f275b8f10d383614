"""`calibrate` fits a better decision rule to a run's own probabilities, with no new call.

Its log is a run of one prompt, without a rule and then with one. So B chooses between the two as it
does between prompts, and C gives the same paired verdict.
"""

import uuid
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from loop.errors import LoopError
from loop.inference import logged
from loop.inference.seen_rows import Exposure
from loop.inference.sources import LogOrIteration, LogSource, read_log_source
from loop.metrics.comparison import Verdict
from loop.options import LogBeside, Option
from loop.outputs import check_output, unused_path
from loop.reports.calibration import (
    FloorPromise,
    abstention,
    calibration_notes,
    fitted_rule,
    floor_promises,
    no_probabilities,
    own_answers,
    winner_by_promise,
    with_abstention,
)
from loop.reports.findings import verdict_on
from loop.reports.follow_ups import as_ancestor
from loop.reports.headlines import headline
from loop.reports.kinds import require_intact
from loop.results import Result
from loop.runlog.derived import build_iteration, build_summary, now
from loop.runlog.journal import write_log
from loop.runlog.probabilities import calibrated
from loop.runlog.reader import RunLog, read_log
from loop.runlog.records import (
    SPLITS,
    CalibratedRun,
    Calibration,
    Iteration,
    RunMetadata,
    SecondRequest,
)
from loop.runlog.setup import Usage
from loop.task.splits import unused_labels

DONE_SIGNAL = "calibrated"
_KEPT = "request examples probabilities answers_are_sampled replies unanswered flips served_models"
_OF_THE_SEARCH = (
    "proposer proposer_route proposer_note target target_is_default plateau policy candidates "
    "proposal_attempts feedback_rows max_prompt_chars iteration_cap token_budget cost_budget "
    "held_out rules examples calibrate min_accuracy new_labels format_version"
)


def write_calibration(source: LogSource, min_accuracy: float | None, path: Path) -> None:
    run, winner = source.log, _with_probabilities(source)
    metadata = _metadata(run, winner, min_accuracy)
    rule = fitted_rule(metadata, winner.probabilities, winner.examples)
    if rule is None:
        raise LoopError(no_probabilities(metadata))
    scorer = _Rescorer(metadata, winner, sorted(run.second_requests))
    plain = scorer.under(Calibration(), None)
    steps = [plain, scorer.under(rule, plain)]
    declared = winner_by_promise(metadata, steps)
    summary = build_summary(steps, DONE_SIGNAL, declared_winner=declared, proposals_tried=1)
    write_log(path, [metadata, *steps, summary])
    logged.inherit_programs(metadata.run_id, run.metadata.run_id)


@dataclass(frozen=True)
class _Rescorer:
    metadata: RunMetadata
    winner: Iteration
    second_requests: list[SecondRequest]

    def under(self, rule: Calibration, parent: Iteration | None) -> Iteration:
        metadata, winner, axis = self.metadata, self.winner, self.metadata.open_primary_axis()
        predictions = {}
        for split, by_axis in (winner.predictions or {}).items():
            own = own_answers(metadata, winner, split)
            answers, _ = calibrated(rule, axis, winner.probabilities[split], own)
            predictions[split] = by_axis | {axis.name: answers}
        step = build_iteration(
            metadata,
            1 if parent else 0,
            parent,
            winner.prompt,
            predictions,
            calibration=rule,
            edit_summary="Fitted a temperature and a bias per label on A" if parent else None,
            agent_rationale=_rationale(rule) if parent else None,
            tokens_spent=0,
            usage=Usage(),
            cost=0,
            row_evaluations=0,
            second_requests=self.second_requests,
            **{name: getattr(winner, name) for name in _KEPT.split()},
        )
        return with_abstention(metadata, step)


def _with_probabilities(source: LogSource) -> Iteration:
    run, step = source.log, source.step
    logged.require_classifier(run)
    if run.summary is None:
        raise LoopError(f"{run.path} is unfinished; `loop resume` continues it")
    if run.summary.model_changed:
        raise LoopError(f"the model changed during {run.path}, so its probabilities do not agree")
    if (step.probabilities or step.cut) and "C" not in step.scores:
        raise LoopError(f"{source.name} was not scored on C; `loop run --from` it does that")
    if step.probabilities.keys() != set(SPLITS):
        raise LoopError(no_probabilities(run.metadata))
    return step


def _metadata(run: RunLog, winner: Iteration, min_accuracy: float | None) -> RunMetadata:
    own, axis = run.metadata, run.metadata.open_primary_axis()
    truth = [row.labels[axis.name] for row in own.scored_rows["C"]]
    start = own.open_objective().score(truth, own_answers(own, run.iterations[0], "C"))
    source = CalibratedRun(
        log=run.path.name,
        run_id=own.run_id,
        iteration=winner.iteration,
        digest=run.classifier(winner.iteration).digest,
        start_score=own.calibrates.start_score if own.calibrates else start,
        min_accuracy=min_accuracy,
    )
    changes = {"calibrates": source, "promises_floors": bool(own.objective.floors)}
    return continued_metadata(LogSource(run, winner.iteration)).model_copy(update=changes)


def continued_metadata(source: LogSource) -> RunMetadata:
    """Returns the first record of a log that goes on from a classifier without a search."""
    run, own, winner = source.log, source.log.metadata, source.step
    fields = {name: value for name, value in own if name not in _OF_THE_SEARCH.split()}
    return RunMetadata(
        **fields
        | {
            "run_id": uuid.uuid4().hex,
            "timestamp": now(),
            "fingerprint": run.fingerprint,
            "start_prompt": winner.prompt,
            "start_examples": winner.examples,
            "calibrates": None,
            "trims": None,
            "optimizer": None,
            "tuned_on": Exposure.logged(own.tuned_on, own.public).quoted_by(winner.prompt).record,
            "unused_labels": unused_labels(own.rows or {}, own.open_primary_axis()),
            "ancestors": [*own.ancestors, as_ancestor(run, winner.iteration)],
        }
    )


def _rationale(rule: Calibration) -> str:
    raised, lowered = (pick(rule.bias, key=rule.bias.__getitem__) for pick in (max, min))
    return (
        f"The temperature is {rule.temperature:g}. The bias favours {raised} most "
        f"({rule.bias[raised]:+.2f}), and {lowered} least ({rule.bias[lowered]:+.2f}). "
        "The prompt is unchanged, and no model was called."
    )


@dataclass(frozen=True, kw_only=True)
class CalibrationResult(Result):
    verdict: Verdict
    """This is on C, against the same prompt uncalibrated."""
    delta: float
    interval: tuple[float, float]
    objective: str
    kept: bool
    """This says whether B agreed with the fit. If not, the model's own answers stand."""
    temperature: float | None
    bias: dict[str, float]
    min_accuracy: float | None = None
    min_confidence: float | None = None
    """This is `None` if B is too small to promise that accuracy."""
    coverage: float | None = None
    accuracy_when_answered: float | None = None
    floors: list[FloorPromise]
    headline: str
    notes: list[str]
    log: Path
    text: str = field(repr=False)


def calibrate(
    log: LogOrIteration,
    *,
    min_accuracy: Annotated[
        float | None, Option("Leave uncertain rows unanswered, to reach this accuracy.", "F")
    ] = None,
    out: LogBeside = None,
) -> CalibrationResult:
    """Fit a temperature and a bias per label to a run's probabilities. It calls no model.

    It fits them on A, keeps them if B agrees, and judges them on C. With `min_accuracy`, it also
    picks on B the confidence below which to abstain. If the task has a floor, it finds the
    threshold at which B can promise that. The result is a new log.
    """
    if min_accuracy is not None and not 0 < min_accuracy < 1:
        raise LoopError(f"--min-accuracy lies between 0 and 1, such as 0.9, and not {min_accuracy}")
    source = read_log_source(log)
    run = require_intact(source.log)
    path = Path(out or unused_path(run.path.with_name(f"{run.path.stem}.calibrated.jsonl")))
    check_output(path)
    write_calibration(source, min_accuracy, path)
    return _result(path)


def _result(path: Path) -> CalibrationResult:
    log = read_log(path)
    (verdict, on_c), found = verdict_on(log), abstention(log)
    assert on_c
    rule = log.iterations[1].calibration if log.best else None
    summary, notes = headline(log, verdict, on_c), calibration_notes(log)
    return CalibrationResult(
        verdict=verdict,
        delta=on_c.change.delta,
        interval=(on_c.change.low, on_c.change.high),
        objective=log.metadata.objective.name,
        kept=rule is not None,
        temperature=rule.temperature if rule else None,
        bias=rule.bias if rule else {},
        **{name: value for name, value in vars(found).items() if name != "answered"}
        if found
        else {},
        floors=floor_promises(log.metadata, log.iterations[log.best]),
        headline=summary,
        notes=notes,
        log=path,
        text="\n".join([summary, *notes]),
    )
