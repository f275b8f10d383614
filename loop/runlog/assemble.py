"""Builds records from what was observed, deriving every field that can be derived."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from math import fsum
from typing import Any

from loop.runlog import derived
from loop.runlog.records import AxisAnswers, Iteration, RunMetadata, RunSummary, Split


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def total_cost(iterations: Sequence[Iteration]) -> float | None:
    costs = [step.cost for step in iterations if step.cost is not None]
    return round(fsum(costs), derived.DECIMALS) if len(costs) == len(iterations) else None


def build_iteration(
    metadata: RunMetadata,
    number: int,
    parent: Iteration | None,
    prompt: str,
    predictions: Mapping[Split, AxisAnswers],
    **observed: Any,
) -> Iteration:
    rows, axis = metadata.rows, metadata.primary_axis
    assert rows and axis
    guardrails = derived.role_scores("guardrail", metadata.axes, rows["C"], predictions["C"])
    confusions = {}
    if parent and parent.predictions:
        truth = [row.labels[axis] for row in rows["A"]]
        confusions = derived.confusion_stats(truth, parent.predictions["A"][axis])
    return Iteration(
        iteration=number,
        parent=parent.iteration if parent else None,
        prompt=prompt,
        prompt_diff=derived.prompt_diff(parent.prompt, prompt) if parent else None,
        scores={s: derived.split_score(metadata.axes, rows[s], predictions[s]) for s in rows},
        predictions=dict(predictions),
        confusion_stats=confusions,
        region_guardrail=guardrails.get("region"),
        guardrails=guardrails,
        **observed,
    )


def build_summary(
    iterations: Sequence[Iteration], best: int, done_signal: str, **observed: Any
) -> RunSummary:
    changes = derived.score_changes(iterations[0].scores, iterations[best].scores)
    spent = {
        "total_tokens_spent": iterations[-1].tokens_spent,
        "total_cost": total_cost(iterations),
    }
    return RunSummary(
        best_iteration=best,
        final_iteration=iterations[-1].iteration,
        done_signal=done_signal,
        delta_macro_f1=changes,
        overfitting_gap_a_vs_c=derived.overfitting_gap(changes),
        **spent | observed,
    )
