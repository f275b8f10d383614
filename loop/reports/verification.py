"""Recomputes everything in a run's log that follows from its rows, prompts and predictions.

The engine's own functions say what each field must be, given the rest.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import isclose
from statistics import fmean
from typing import Any, NamedTuple

from pydantic import BaseModel

from loop.metrics.counts import Answers
from loop.metrics.objectives import DEFAULT_MEASURE
from loop.placeholders import placeholders
from loop.reports.calibration import probability_checks, winner_by_promise
from loop.reports.trims import stop_follows, trim_checks
from loop.results import Result
from loop.runlog import derived, schedule
from loop.runlog.decisions import POLICIES, done_signal, next_parent
from loop.runlog.derived import build_held_out, build_iteration, build_summary, with_held_out
from loop.runlog.dialects import NATIVE
from loop.runlog.prompts import joined, keeps_block
from loop.runlog.reader import RunLog
from loop.runlog.records import (
    AxisAnswers,
    Budgets,
    HeldOutPass,
    Iteration,
    OutsideProposal,
    Probe,
    ProposalRequest,
    RunMetadata,
    RunResumed,
    RunSummary,
    Split,
    Trial,
    Unanswered,
)

_LONGEST_SHOWN = 70
_EXACT = 1e-9


class Expectation(NamedTuple):
    """A field of a log, with the value that it has and the value that it should have."""

    field: str
    logged: Any
    expected: Any
    problem: str | None = None
    """This is said in place of the two values, which may be long or hold a row's text."""


def expectations(log: RunLog) -> Iterator[tuple[int, Expectation]]:
    """Yield each expectation with its line. Later ones rely on earlier ones having been met."""
    metadata = log.metadata
    budgets: Budgets = metadata
    history: list[Iteration] = []
    probes: list[Probe] = []
    stopped = None
    for line, record in log.records.items():
        found: Iterator[Expectation] = iter(())
        if isinstance(record, RunMetadata):
            found = _of_metadata(record)
        elif isinstance(record, Iteration):
            yield line, holds("type", not stopped, f"an iteration after the stop on {stopped}")
            history.append(record)
            stopped = record.done_signal
            found = _of_iteration(log, history, probes, budgets)
        elif isinstance(record, RunSummary):
            stopped, best = record.done_signal, record.best_iteration
            history[best] = with_held_out(history[best], record.held_out)
            found = _of_summary(log, record, history, budgets)
        elif isinstance(record, RunResumed):
            budgets = record
            stopped = (
                done_signal(metadata, history, budgets) if history and not metadata.trims else None
            )
        elif isinstance(record, Probe):
            found = _of_probe(metadata, record, history, [*probes])
            probes.append(record)
        else:
            found = _of_waiting(metadata, record, len(history))
        yield from ((line, expectation) for expectation in found)


def holds(field: str, condition: bool, problem: str) -> Expectation:
    """Return the expectation that a condition is true."""
    return Expectation(field, condition, True, problem)


def _of_metadata(metadata: RunMetadata) -> Iterator[Expectation]:
    for split, rows in (metadata.rows or {}).items():
        logged, problem = metadata.split_hashes.get(split), f"is not the hash of rows.{split}"
        yield Expectation(f"split_hashes.{split}", logged, derived.split_hash(rows), problem)
    known = metadata.policy is None or metadata.policy in POLICIES
    yield holds("policy", known, "is not a policy that this version knows")
    if metadata.a_sample and metadata.rows:
        drawn = schedule.with_sample(
            metadata.rows["A"], metadata.a_sample, metadata.primary_axis or ""
        )
        yield holds("rows.A", drawn == metadata.rows["A"], "do not have the weights of A's sample")


def _of_probe(
    metadata: RunMetadata, probe: Probe, history: Sequence[Iteration], earlier: Sequence[Probe]
) -> Iterator[Expectation]:
    yield holds("type", metadata.policy is not None, "is only for a search of the loop's own")
    yield Expectation("iteration", probe.iteration, len(history))
    yield Expectation("parent", probe.parent, next_parent(metadata, history))
    due = [row.id for row in schedule.rows_to_probe(metadata, history, earlier)]
    yield Expectation("ids", probe.ids, due, "are not the rows that were due for a probe")
    yield _are_labels("predictions", metadata, probe.predictions)


def _are_labels(field: str, metadata: RunMetadata, answers: Answers) -> Expectation:
    axis = metadata.open_primary_axis()
    is_known = all(answer is None or axis.holds(answer) for answer in answers)
    return holds(field, is_known, "holds an answer outside the labels")


def _of_schedule(
    metadata: RunMetadata, history: Sequence[Iteration], probes: Sequence[Probe]
) -> Iterator[Expectation]:
    """Repeat the choices of which rows to pay for, and what breaks the iteration's ties."""
    *earlier, step = history
    yield Expectation("tie_break", step.tie_break, schedule.tie_break_of(metadata, step))
    if not (earlier and step.predictions):
        return
    is_due = bool(schedule.rows_to_probe(metadata, earlier, probes))
    yield holds("type", not is_due, "a probe was due before this iteration")
    if step.dropped:
        yield holds("scores", [*step.scores] == ["A"], "of a dropped edit are for A alone")
        yield _are_labels("dropped.predictions", metadata, step.dropped.predictions)

    def answer(places: list[int]) -> Answers:
        if step.dropped:
            return step.dropped.predictions[: len(places)]
        on_b = (step.predictions or {})["B"][metadata.primary_axis or ""]
        return [on_b[at] for at in places]

    problem = "does not follow from the answers on B"
    yield Expectation("dropped", step.dropped, schedule.drop_of(metadata, earlier, answer), problem)


def _of_waiting(
    metadata: RunMetadata, record: ProposalRequest | OutsideProposal | Trial, iterations: int
) -> Iterator[Expectation]:
    yield Expectation("iteration", record.iteration, iterations)
    if isinstance(record, Trial):
        rows = metadata.scored_rows["A"]
        scored = derived.without_examples(rows, record.predictions, record.examples)
        yield Expectation("score", record.score, derived.split_score(metadata, *scored))


def _of_iteration(
    log: RunLog, history: Sequence[Iteration], probes: Sequence[Probe], budgets: Budgets
) -> Iterator[Expectation]:
    metadata, step = log.metadata, history[-1]
    parent = None if step.parent is None else history[step.parent]
    if step.iteration == 0:
        yield Expectation("prompt", step.prompt, metadata.start_prompt, "is not the start_prompt")
        yield Expectation("examples", step.examples, metadata.start_examples)
    elif metadata.policy:
        yield Expectation("parent", step.parent, next_parent(metadata, history[:-1]))
    if log.dialect is not NATIVE:
        return
    yield holds("parent", parent is not None or step.iteration == 0, "an edit needs one")
    diff = derived.prompt_diff(parent.prompt, step.prompt) if parent else None
    problem = "is not the diff from the parent's prompt to this prompt"
    yield Expectation("prompt_diff", step.prompt_diff or None, diff or None, problem)
    if step.request and not metadata.prompt_is_message:
        is_sent = json.dumps(step.prompt)[1:-1] in json.dumps(step.request)
        yield holds("request", is_sent, "does not hold the prompt")
    is_alike = len({bool(each.predictions) for each in history if each.scores}) < 2
    yield holds("predictions", is_alike, "only some iterations have them")
    if step.parts:
        yield Expectation("prompt", step.prompt, joined(step.parts), "is not its parts, joined")
    if step.optimizer_row_scores:
        mean = fmean(step.optimizer_row_scores.values())
        yield Expectation("optimizer_score", step.optimizer_score, mean)
    if metadata.held_out == "end" and step.iteration:
        yield holds("scores.C", "C" not in step.scores, "was to be scored only at the end")
    if step.predictions:
        yield from _of_answers(metadata, step, parent, probes)
    if metadata.rows:
        yield from (holds(*check) for check in probability_checks(metadata, step))
    if metadata.calibrates:
        is_same = (step.prompt, step.examples) == (metadata.start_prompt, metadata.start_examples)
        yield holds("prompt", is_same, "is not the prompt that was calibrated")
    if metadata.trims:
        yield from (holds(*check) for check in trim_checks(metadata, history, budgets))
    if metadata.policy or metadata.trims:
        yield from _of_prompt(log, step)
        yield from _of_tokens(history)
    if metadata.policy:
        yield from _of_schedule(metadata, history, probes)
        yield Expectation("done_signal", step.done_signal, done_signal(metadata, history, budgets))


def _of_answers(
    metadata: RunMetadata, step: Iteration, parent: Iteration | None, probes: Sequence[Probe]
) -> Iterator[Expectation]:
    assert step.predictions
    yield from _of_predictions(metadata, step.predictions, step.unanswered)
    rebuilt = build_iteration(
        metadata, step.iteration, parent, step.prompt, step.predictions, examples=step.examples
    )
    for field in ("scores", "guardrails", "confusion_stats"):
        yield Expectation(field, getattr(step, field), getattr(rebuilt, field))
    failures = defaultdict(list)
    for row, answer in schedule.failures_on_a(metadata, parent, probes) if parent else ():
        failures[row.id].append((row, answer))
    for index, read in enumerate(step.failures_read):
        genuine = any(
            row.text.startswith(read.text_snippet or "")
            and read.true_label in (None, row.labels[metadata.primary_axis or ""])
            and read.predicted_label == answer
            for row, answer in failures.get(read.id, ())
        )
        yield holds(f"failures_read.{index}", genuine, "is not a failure of the parent on A")


def _of_predictions(
    metadata: RunMetadata, predictions: Mapping[Split, AxisAnswers], unanswered: list[Unanswered]
) -> Iterator[Expectation]:
    axes, rows = metadata.open_axes(), metadata.scored_rows
    for split, by_axis in predictions.items():
        for name, answers in by_axis.items():
            given = [answer for answer in answers if answer is not None]
            is_known = name in axes and all(map(axes[name].holds, given))
            yield holds(
                f"predictions.{split}.{name}", is_known, "holds an answer outside the labels"
            )
    blank = {
        (split, row.id)
        for split, by_axis in predictions.items()
        for row, answer in zip(rows[split], by_axis[next(iter(axes))], strict=True)
        if answer is None
    }
    named = {(row.split, row.id) for row in unanswered}
    yield holds("unanswered", named <= blank, "names a row that has an answer")


def _of_prompt(log: RunLog, step: Iteration) -> Iterator[Expectation]:
    metadata = log.metadata
    for name, axis in metadata.axes.items():
        if axis.frozen_block:
            kept = keeps_block(metadata.start_prompt, step.prompt, axis.frozen_block)
            yield holds("prompt", kept, f"does not keep the frozen block of {name}")
    if metadata.prompt_is_message:
        kept = placeholders(step.prompt) == placeholders(metadata.start_prompt)
        yield holds("prompt", kept, "does not keep the start prompt's placeholders")
    # Of several candidates, the winner may be a merge that nobody proposed.
    if metadata.blindness_is_declared and metadata.candidates == 1 and step.iteration:
        told = (
            p.revised_prompt for p in log.every(OutsideProposal) if p.iteration == step.iteration
        )
        yield holds("prompt", step.prompt in told, "is not among the logged proposals")


def _of_tokens(history: Sequence[Iteration]) -> Iterator[Expectation]:
    step, before = history[-1], history[-2].tokens_spent if len(history) > 1 else 0
    if step.usage and before is not None:
        yield Expectation("tokens_spent", step.tokens_spent, before + step.usage.tokens)


def _of_summary(
    log: RunLog, summary: RunSummary, history: Sequence[Iteration], budgets: Budgets
) -> Iterator[Expectation]:
    metadata = log.metadata
    may_declare = bool(metadata.optimizer or metadata.calibrates) or not summary.winner_is_declared
    yield holds("winner_is_declared", may_declare, "is only for a run that was imported")
    declared = summary.best_iteration if summary.winner_is_declared else None
    if metadata.calibrates:
        declared = winner_by_promise(metadata, history)
    rebuilt = build_summary(
        history, summary.done_signal, metadata=metadata, declared_winner=declared
    )
    yield Expectation("best_iteration", summary.best_iteration, rebuilt.best_iteration)
    if metadata.policy or metadata.optimizer or metadata.trims:
        is_scored = "C" in history[summary.best_iteration].scores
        yield holds("held_out", is_scored, "the winner has no score on C")
    if summary.held_out:
        yield from _of_held_out(metadata, summary.held_out)
        winner = history[summary.best_iteration]
        yield from (holds(*check) for check in probability_checks(metadata, winner))
    fields = ["final_iteration", "delta_macro_f1"]
    if summary.delta_objective or metadata.objective.name != DEFAULT_MEASURE:
        fields.append("delta_objective")
    if log.dialect is NATIVE or summary.overfitting_gap_a_vs_c is not None:
        fields.append("overfitting_gap_a_vs_c")
    for field in fields:
        yield Expectation(field, getattr(summary, field), getattr(rebuilt, field))
    signal = done_signal(metadata, history, budgets) if metadata.policy else history[-1].done_signal
    if signal:
        yield Expectation("done_signal", summary.done_signal, signal)
    elif metadata.policy:
        problem = "does not follow from the scores, the budgets or the rejected proposals"
        yield holds("done_signal", _stopped_midway(log, summary, history, budgets), problem)
    elif metadata.trims:
        problem = "does not follow from the trials and the budgets"
        yield holds("done_signal", stop_follows(metadata, history, summary, budgets), problem)
    yield from _of_totals(summary, rebuilt, may_be_more=not signal)


def _of_totals(
    summary: RunSummary, rebuilt: RunSummary, may_be_more: bool
) -> Iterator[Expectation]:
    """Check the totals, which may include spending that has no iteration to show for it."""
    unfinished = summary.unfinished_usage.tokens if summary.unfinished_usage else 0
    if summary.unfinished_usage and rebuilt.total_tokens_spent is not None:
        total = rebuilt.total_tokens_spent + unfinished
        yield Expectation("total_tokens_spent", summary.total_tokens_spent, total)
    for field in ("total_tokens_spent", "total_cost"):
        logged, least = getattr(summary, field), getattr(rebuilt, field)
        is_exact = not (may_be_more or unfinished)
        if logged is not None and least is not None and (is_exact or logged < least):
            yield Expectation(field, logged, least)


def _of_held_out(metadata: RunMetadata, on_c: HeldOutPass) -> Iterator[Expectation]:
    yield from _of_predictions(metadata, {"C": on_c.predictions}, on_c.unanswered)
    rebuilt = build_held_out(metadata, on_c.predictions)
    for field in ("score", "guardrails"):
        yield Expectation(f"held_out.{field}", getattr(on_c, field), getattr(rebuilt, field))


def _stopped_midway(
    log: RunLog, summary: RunSummary, history: Sequence[Iteration], budgets: Budgets
) -> bool:
    metadata, probes = log.metadata, log.every(Probe)
    if summary.done_signal == "proposer_failed":
        parent = history[next_parent(metadata, history)]
        has_more = schedule.failures_on_a(metadata, parent, probes) or schedule.rows_to_probe(
            metadata, history, probes
        )
        return bool(summary.rejected_proposals) or not has_more
    spent, budget = {
        "budget_tokens": (summary.total_tokens_spent, budgets.token_budget),
        "budget_cost": (summary.total_cost, budgets.cost_budget),
    }.get(summary.done_signal, (None, None))
    return budget is not None and (spent or 0) + (summary.shortfall or 0) > budget


@dataclass(frozen=True)
class Mismatch:
    """A field of a log that is not what recomputing it gives."""

    line: int
    field: str
    problem: str

    def __str__(self) -> str:
        return f"line {self.line}, {self.field}: {self.problem}"


@dataclass(frozen=True)
class Verification(Result):
    """The result of `loop verify`. It is true when nothing in the log contradicts the rest."""

    mismatch: Mismatch | None
    """The first contradiction that was found."""
    checked: list[str]
    unchecked: list[str]
    """What this log gives no means to recompute."""

    @property
    def ok(self) -> bool:
        return self.mismatch is None

    def __bool__(self) -> bool:
        return self.ok

    def to_dict(self) -> dict[str, Any]:
        return {"ok": self.ok} | super().to_dict()


def verify(log: RunLog) -> Verification:
    # Unversioned logs round each figure to three places.
    tolerance = _EXACT if log.dialect is NATIVE else 2.1e-3
    coverage = _coverage(log)
    return Verification(
        mismatch=first_mismatch(expectations(log), tolerance),
        checked=[name for name, covered in coverage.items() if covered],
        unchecked=[name for name, covered in coverage.items() if not covered],
    )


def first_mismatch(
    by_line: Iterable[tuple[int, Expectation]], tolerance: float = _EXACT
) -> Mismatch | None:
    mismatches = (
        Mismatch(line, field, problem)
        for line, expectation in by_line
        for field, problem in _problems(expectation, tolerance)
    )
    return next(mismatches, None)


def _coverage(log: RunLog) -> dict[str, bool]:
    own_rules = log.metadata.policy is not None
    coverage = {
        "split hashes": log.metadata.rows is not None,
        "scores": log.has_predictions or not log.iterations,
        "diffs": log.dialect is NATIVE,
    }
    if log.metadata.trims:
        coverage |= {
            "each group that was tried, and whether it was cut": True,
            "the stop decision": True,
        }
    elif not log.metadata.calibrates:  # A fit has no search.
        coverage |= {"parent choices": own_rules, "the stop decision": own_rules}
    if any(step.probabilities for step in log.iterations):
        coverage["that the answers follow from the probabilities"] = True
    if any(step.calibration for step in log.iterations):
        coverage["the calibration"] = True
    if log.metadata.optimizer:
        coverage[f"{log.metadata.optimizer}'s own scores"] = False
    if log.metadata.held_out == "end":
        coverage["that C was scored only for the baseline and the winner"] = True
    if log.metadata.sample:
        coverage["the sample of A and B"] = True
    if own_rules and log.metadata.a_sample:
        coverage["which rows of A were scored"] = True
    if own_rules and log.metadata.rules.b_stages:
        coverage["which edits were dropped on B"] = True
    if own_rules and log.metadata.rules.breaks_ties:
        coverage["the tie-breaks"] = True
    if summary := log.summary:
        is_picked = bool(log.metadata.calibrates) or not summary.winner_is_declared
        coverage |= {"the best iteration": is_picked, "the summary": True}
    return coverage


def _problems(expectation: Expectation, tolerance: float) -> Iterator[tuple[str, str]]:
    field, logged, expected, problem = expectation
    for path, found, wanted in _differences(field, logged, expected, tolerance):
        yield (
            path,
            problem or f"the log has {_shown(found)}, and recomputing gives {_shown(wanted)}",
        )


def _differences(
    path: str, logged: Any, expected: Any, tolerance: float
) -> Iterator[tuple[str, Any, Any]]:
    logged, expected = (dict(x) if isinstance(x, BaseModel) else x for x in (logged, expected))
    if isinstance(logged, Mapping) and isinstance(expected, Mapping):
        for key in {**expected, **logged}:
            # Another writer need not count the unanswered rows.
            if key != "unanswered" or logged.get(key) is not None or path.endswith("f1"):
                yield from _differences(
                    f"{path}.{key}", logged.get(key), expected.get(key), tolerance
                )
    elif isinstance(logged, float) and isinstance(expected, float):
        if not isclose(logged, expected, abs_tol=tolerance):
            yield path, logged, expected
    elif logged != expected:
        yield path, logged, expected


def _shown(value: Any) -> str:
    if isinstance(value, Mapping):
        return "an object"
    return "null" if value is None else str(value)[:_LONGEST_SHOWN]
