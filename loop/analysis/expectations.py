"""What each field of a log must be, given the rest. The engine's own functions say so."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from loop.optimize.policies import POLICIES
from loop.optimize.standing import best_iteration, standings
from loop.optimize.stop import done_signal
from loop.runlog import derived
from loop.runlog.assemble import build_iteration, build_summary, total_cost
from loop.runlog.dialects import FORMAT_1
from loop.runlog.prompt_text import frozen_span
from loop.runlog.reader import RunLog
from loop.runlog.records import Budgets, Iteration, RunMetadata, RunSummary


class Expectation(NamedTuple):
    field: str
    logged: Any
    expected: Any
    problem: str | None = None
    """Said in place of the two values, which may be long or hold a row's text."""


def expectations(log: RunLog) -> Iterator[tuple[int, Expectation]]:
    """By line. Each may rely on those before it, so a caller stops at the first that fails."""
    metadata = log.metadata
    budgets: Budgets = metadata
    history: list[Iteration] = []
    stopped = None
    for line, record in log.records.items():
        found: Iterator[Expectation]
        if isinstance(record, RunMetadata):
            found = _of_metadata(record)
        elif isinstance(record, Iteration):
            yield line, _holds("type", not stopped, f"an iteration after the stop on {stopped}")
            history.append(record)
            stopped = record.done_signal
            found = _of_iteration(log, history, budgets)
        elif isinstance(record, RunSummary):
            stopped = record.done_signal
            found = _of_summary(log, record, history, budgets)
        else:
            budgets, found = record, iter(())
            stopped = _signal(metadata, history, budgets) if history else None
        yield from ((line, expectation) for expectation in found)


def _holds(field: str, condition: bool, problem: str) -> Expectation:
    return Expectation(field, condition, True, problem)


def _of_metadata(metadata: RunMetadata) -> Iterator[Expectation]:
    for split, rows in (metadata.rows or {}).items():
        logged, problem = metadata.split_hashes.get(split), f"is not the hash of rows.{split}"
        yield Expectation(f"split_hashes.{split}", logged, derived.split_hash(rows), problem)
    known = metadata.policy is None or metadata.policy in POLICIES
    yield _holds("policy", known, "is not a policy that this version knows")


def _of_iteration(
    log: RunLog, history: Sequence[Iteration], budgets: Budgets
) -> Iterator[Expectation]:
    metadata, step = log.metadata, history[-1]
    parent = None if step.parent is None else history[step.parent]
    if step.iteration == 0:
        yield Expectation("prompt", step.prompt, metadata.start_prompt, "is not the start_prompt")
    elif metadata.policy:
        chosen = POLICIES[metadata.policy](standings(history[:-1]), metadata.seed or 0)
        yield Expectation("parent", step.parent, chosen)
    if log.dialect is not FORMAT_1:
        return
    yield _holds("parent", parent is not None or step.iteration == 0, "an edit needs one")
    diff = derived.prompt_diff(parent.prompt, step.prompt) if parent else None
    problem = "is not the diff from the parent's prompt to this prompt"
    yield Expectation("prompt_diff", step.prompt_diff or None, diff or None, problem)
    yield _holds(
        "predictions",
        bool(step.predictions) == bool(history[0].predictions),
        "only some iterations have them",
    )
    if step.predictions:
        yield from _of_answers(metadata, step, parent)
    if metadata.policy:
        yield from _of_frozen_blocks(metadata, step)
        yield from _of_tokens(history)
        yield Expectation("done_signal", step.done_signal, _signal(metadata, history, budgets))


def _of_answers(
    metadata: RunMetadata, step: Iteration, parent: Iteration | None
) -> Iterator[Expectation]:
    assert step.predictions
    for split, by_axis in step.predictions.items():
        for name, answers in by_axis.items():
            allowed = {None, *metadata.axes[name].labels} if name in metadata.axes else set()
            field, problem = f"predictions.{split}.{name}", "holds an answer outside the labels"
            yield _holds(field, allowed.issuperset(answers), problem)
    rebuilt = build_iteration(metadata, step.iteration, parent, step.prompt, step.predictions)
    for field in ("scores", "guardrails", "region_guardrail", "confusion_stats"):
        yield Expectation(field, getattr(step, field), getattr(rebuilt, field))
    failures = _failures(metadata, parent)
    for index, read in enumerate(step.failures_read):
        genuine = any(
            text.startswith(read.text_snippet or "")
            and read.true_label in (None, label)
            and read.predicted_label == answer
            for text, label, answer in failures.get(read.id, ())
        )
        yield _holds(f"failures_read.{index}", genuine, "is not a failure of the parent on A")


def _failures(
    metadata: RunMetadata, step: Iteration | None
) -> dict[str, list[tuple[str, str, str | None]]]:
    """Text, label and answer of A's wrong rows, by id."""
    failures: dict[str, list[tuple[str, str, str | None]]] = {}
    if step and step.predictions and metadata.rows and (axis := metadata.primary_axis):
        for row, answer in zip(metadata.rows["A"], step.predictions["A"][axis], strict=True):
            if answer != row.labels[axis]:
                failures.setdefault(row.id, []).append((row.text, row.labels[axis], answer))
    return failures


def _of_frozen_blocks(metadata: RunMetadata, step: Iteration) -> Iterator[Expectation]:
    for name, axis in metadata.axes.items():
        if axis.frozen_block and (span := frozen_span(metadata.start_prompt, axis.frozen_block)):
            kept = metadata.start_prompt[slice(*span)] in step.prompt
            yield _holds("prompt", kept, f"does not keep the frozen block of {name}")


def _of_tokens(history: Sequence[Iteration]) -> Iterator[Expectation]:
    step, before = history[-1], history[-2].tokens_spent if len(history) > 1 else 0
    if step.usage and before is not None:
        yield Expectation("tokens_spent", step.tokens_spent, before + step.usage.tokens)


def _signal(metadata: RunMetadata, history: Sequence[Iteration], budgets: Budgets) -> str | None:
    return done_signal(
        standings(history),
        target=metadata.target,
        plateau=metadata.plateau,
        budgets=budgets,
        tokens_spent=history[-1].tokens_spent or 0,
        cost=total_cost(history),
    )


def _of_summary(
    log: RunLog, summary: RunSummary, history: Sequence[Iteration], budgets: Budgets
) -> Iterator[Expectation]:
    rebuilt = build_summary(history, best_iteration(standings(history)), summary.done_signal)
    fields = ["best_iteration", "final_iteration", "delta_macro_f1"]
    if log.dialect is FORMAT_1 or summary.overfitting_gap_a_vs_c is not None:
        fields.append("overfitting_gap_a_vs_c")
    for field in fields:
        yield Expectation(field, getattr(summary, field), getattr(rebuilt, field))
    signal = (
        _signal(log.metadata, history, budgets) if log.metadata.policy else history[-1].done_signal
    )
    if signal:
        yield Expectation("done_signal", summary.done_signal, signal)
    elif log.metadata.policy:
        problem = "does not follow from the scores, the budgets or the rejected proposals"
        justified = _stopped_midway(log.metadata, summary, history, budgets)
        yield _holds("done_signal", justified, problem)
    for field in ("total_tokens_spent", "total_cost"):
        logged, least = getattr(summary, field), getattr(rebuilt, field)
        # A round that was cut short spent something, and has no iteration to show for it.
        if logged is not None and least is not None and (signal or logged < least):
            yield Expectation(field, logged, least)


def _stopped_midway(
    metadata: RunMetadata, summary: RunSummary, history: Sequence[Iteration], budgets: Budgets
) -> bool:
    if summary.done_signal == "proposer_failed":
        chosen = POLICIES[metadata.policy or ""](standings(history), metadata.seed or 0)
        return bool(summary.rejected_proposals) or not _failures(metadata, history[chosen])
    spent, budget = {
        "budget_tokens": (summary.total_tokens_spent, budgets.token_budget),
        "budget_cost": (summary.total_cost, budgets.cost_budget),
    }.get(summary.done_signal, (None, None))
    return budget is not None and (spent or 0) + (summary.shortfall or 0) > budget
