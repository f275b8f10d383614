"""Builds records from what was observed, deriving every field that can be derived."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from loop.metrics.objective import round_score
from loop.runlog import derived
from loop.runlog.decisions import best_of, total_cost
from loop.runlog.records import AxisAnswers, HeldOutPass, Iteration, RunMetadata, RunSummary, Split


def now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds")


def build_iteration(
    metadata: RunMetadata,
    number: int,
    parent: Iteration | None,
    prompt: str,
    predictions: Mapping[Split, AxisAnswers],
    **observed: Any,
) -> Iteration:
    rows, axis = metadata.scored_rows, metadata.open_primary_axis()
    guardrails = derived.role_scores("guardrail", metadata, rows["C"], predictions.get("C", {}))
    confusions = {}
    if parent and parent.predictions and "A" in parent.predictions:
        read, given = derived.without_examples(rows["A"], parent.predictions["A"], parent.examples)
        confusions = axis.confusion_counts(derived.truth_of(read, axis), given[axis.name])
    examples = observed.get("examples", ())
    scored = {
        split: derived.without_examples(rows[split], given, examples if split == "A" else ())
        for split, given in predictions.items()
    }
    return Iteration(
        iteration=number,
        parent=parent.iteration if parent else None,
        prompt=prompt,
        prompt_diff=derived.prompt_diff(parent.prompt, prompt) if parent else None,
        scores={split: derived.split_score(metadata, *own) for split, own in scored.items()},
        predictions=dict(predictions),
        confusion_stats=confusions,
        guardrails=guardrails,
        **observed,
    )


def build_held_out(metadata: RunMetadata, answers: AxisAnswers, **observed: Any) -> HeldOutPass:
    rows = metadata.scored_rows["C"]
    return HeldOutPass(
        predictions=answers,
        score=derived.split_score(metadata, rows, answers),
        guardrails=derived.role_scores("guardrail", metadata, rows, answers),
        **observed,
    )


def with_held_out(step: Iteration, on_c: HeldOutPass | None) -> Iteration:
    """The iteration as if it had been scored on C at once."""
    if on_c is None or "C" in step.scores:
        return step
    return step.model_copy(
        update={
            "scores": step.scores | {"C": on_c.score},
            "predictions": step.predictions and step.predictions | {"C": on_c.predictions},
            "guardrails": on_c.guardrails,
            "probabilities": step.probabilities
            | ({"C": on_c.probabilities} if on_c.probabilities else {}),
            "answers_are_sampled": step.answers_are_sampled or on_c.answers_are_sampled,
            "flips": step.flips + on_c.flips,
            "unanswered": step.unanswered + on_c.unanswered,
        }
    )


def build_summary(
    iterations: Sequence[Iteration],
    done_signal: str,
    held_out: HeldOutPass | None = None,
    *,
    declared_winner: int | None = None,
    **observed: Any,
) -> RunSummary:
    best = best_of(iterations) if declared_winner is None else declared_winner
    before, after = iterations[0].scores, with_held_out(iterations[best], held_out).scores
    f1 = derived.score_changes(before, after, "macro_f1")
    spent = {
        "total_tokens_spent": iterations[-1].tokens_spent,
        "total_cost": total_cost(iterations),
    }
    return RunSummary(
        best_iteration=best,
        final_iteration=iterations[-1].iteration,
        done_signal=done_signal,
        delta_macro_f1=f1,
        delta_objective=derived.score_changes(before, after),
        overfitting_gap_a_vs_c=round_score(f1["A"] - f1["C"]) if {"A", "C"} <= f1.keys() else None,
        winner_is_declared=declared_winner is not None,
        held_out=held_out,
        **spent | observed,
    )
