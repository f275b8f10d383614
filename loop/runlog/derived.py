"""This module builds records from what was observed, and derives every field that follows from it.

Writers fill those fields in here, and `verify` recomputes them here.
"""

import difflib
import hashlib
import json
import re
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from loop.axes.axis import Axis
from loop.metrics.counts import Answers, Counts, Value
from loop.metrics.objectives import Objective, round_score
from loop.runlog.decisions import best_of, total_cost
from loop.runlog.records import (
    AxisAnswers,
    HeldOutPass,
    Iteration,
    Row,
    RunMetadata,
    RunSummary,
    Score,
    Split,
    SplitScore,
)
from loop.runlog.setup import Role, ScoredSetup


def split_hash(rows: Sequence[Row]) -> str:
    canonical = json.dumps(
        [*map(_hashed, rows)], ensure_ascii=False, sort_keys=True, separators=(",", ":")
    )
    return hashlib.sha256(canonical.encode()).hexdigest()


def prompt_diff(parent: str, prompt: str) -> str:
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (parent, prompt))
    return "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n"
        for line in difflib.unified_diff(before, after, "parent", "revised")
    )


def truth_of(rows: Sequence[Row], axis: Axis) -> list[Value]:
    return [row.labels[axis.name] for row in rows]


def weights_of(rows: Sequence[Row]) -> list[float]:
    return [row.weight or 1 for row in rows]


def without_examples(
    rows: Sequence[Row], answers: AxisAnswers, examples: Collection[str]
) -> tuple[list[Row], AxisAnswers]:
    """Leaves out the rows that a prompt shows, since getting those right proves nothing."""
    kept = [at for at, row in enumerate(rows) if row.id not in examples]
    kept_answers = {axis: [given[at] for at in kept] for axis, given in answers.items()}
    return [rows[at] for at in kept], kept_answers


def split_score(metadata: ScoredSetup, rows: Sequence[Row], answers: AxisAnswers) -> SplitScore:
    axis = metadata.open_primary_axis()
    given = answers[axis.name]
    counts = Counts.of(axis, truth_of(rows, axis), given, weights_of(rows))
    rank_key = metadata.open_objective().rank_key(counts)
    return SplitScore(
        **dict(_score(axis, counts, given)),
        objective=rank_key.value,
        floor_shortfall=round_score(-rank_key.floor_margin),
        tracked=role_scores("tracked", metadata, rows, answers),
    )


def role_scores(
    role: Role, metadata: ScoredSetup, rows: Sequence[Row], answers: AxisAnswers
) -> dict[str, Score]:
    """Scores each answered axis of this role, over the rows that have a label on it."""
    scores = {}
    for name, axis in metadata.open_axes().items():
        labelled = [at for at, row in enumerate(rows) if name in row.labels]
        if metadata.axes[name].role == role and name in answers and labelled:
            given = [answers[name][at] for at in labelled]
            truth = [rows[at].labels[name] for at in labelled]
            weights = weights_of([rows[at] for at in labelled])
            scores[name] = _score(axis, Counts.of(axis, truth, given, weights), given)
    return scores


def score_changes(
    metadata: RunMetadata | None, before: Iteration, after: Iteration, field: str = "objective"
) -> dict[Split, float]:
    """Returns the change on each split. On A, it is over the rows that neither has as examples.

    Without `metadata`, it is the difference of the two scores, which is what format 3 logged.
    """
    scores = [dict(step.scores) for step in (before, after)]
    if metadata and set(before.examples) != set(after.examples):
        rows, shown = metadata.scored_rows["A"], {*before.examples, *after.examples}
        for own, step in zip(scores, (before, after), strict=True):
            if step.predictions and "A" in step.predictions:
                own["A"] = split_score(
                    metadata, *without_examples(rows, step.predictions["A"], shown)
                )
    return {
        split: round_score(getattr(scores[1][split], field) - getattr(score, field))
        for split, score in scores[0].items()
        if split in scores[1]
    }


def shown_scores(metadata: RunMetadata, baseline: Iteration, step: Iteration) -> dict[Split, float]:
    """Returns an iteration's objective on each split, as a curve or a table shows it.

    An edit that makes examples of its failures would seem to leap on A by leaving those out. So
    A's figure is the baseline's, plus the change on the rows that both were scored on.
    """
    scores = {split: score.objective for split, score in step.scores.items()}
    if "A" in scores and "A" in baseline.scores and set(step.examples) != set(baseline.examples):
        change = score_changes(metadata, baseline, step)["A"]
        scores["A"] = round_score(baseline.scores["A"].objective + change)
    return scores


def _hashed(row: Row) -> list[object]:
    added = row.model_dump(include={"fields", "notes", "group"})
    return [row.id, row.text, row.labels, *([added] if added else [])]


def _score(axis: Axis, counts: Counts, answers: Answers) -> Score:
    by_label = zip(axis.labels, counts.support[0], counts.f1[0], strict=True)
    return Score(
        macro_f1=Objective(axis, "macro_f1").value(counts),
        accuracy=Objective(axis, "accuracy").value(counts),
        per_class_f1={label: round_score(f1) for label, support, f1 in sorted(by_label) if support},
        unanswered=answers.count(None),
    )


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
    guardrails = role_scores("guardrail", metadata, rows["C"], predictions.get("C", {}))
    confusions = {}
    if parent and parent.predictions and "A" in parent.predictions:
        read, given = without_examples(rows["A"], parent.predictions["A"], parent.examples)
        confusions = axis.confusion_counts(truth_of(read, axis), given[axis.name])
    examples = observed.get("examples", ())
    scored = {
        split: without_examples(rows[split], given, examples if split == "A" else ())
        for split, given in predictions.items()
    }
    return Iteration(
        iteration=number,
        parent=parent.iteration if parent else None,
        prompt=prompt,
        prompt_diff=prompt_diff(parent.prompt, prompt) if parent else None,
        scores={split: split_score(metadata, *own) for split, own in scored.items()},
        predictions=dict(predictions),
        confusion_stats=confusions,
        guardrails=guardrails,
        **observed,
    )


def build_held_out(metadata: RunMetadata, answers: AxisAnswers, **observed: Any) -> HeldOutPass:
    rows = metadata.scored_rows["C"]
    return HeldOutPass(
        predictions=answers,
        score=split_score(metadata, rows, answers),
        guardrails=role_scores("guardrail", metadata, rows, answers),
        **observed,
    )


def with_held_out(step: Iteration, on_c: HeldOutPass | None) -> Iteration:
    """Returns the iteration as if it had been scored on C at once."""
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
            "second_requests": sorted({*step.second_requests, *on_c.second_requests}),
            "unanswered": step.unanswered + on_c.unanswered,
        }
    )


def build_summary(
    iterations: Sequence[Iteration],
    done_signal: str,
    held_out: HeldOutPass | None = None,
    *,
    metadata: RunMetadata | None = None,
    declared_winner: int | None = None,
    **observed: Any,
) -> RunSummary:
    best = best_of(iterations) if declared_winner is None else declared_winner
    before, after = iterations[0], with_held_out(iterations[best], held_out)
    paired = metadata if metadata and metadata.format_version >= 4 else None
    f1 = score_changes(paired, before, after, "macro_f1")
    spent = {
        "total_tokens_spent": iterations[-1].tokens_spent,
        "total_cost": total_cost(iterations),
    }
    return RunSummary(
        best_iteration=best,
        final_iteration=iterations[-1].iteration,
        done_signal=done_signal,
        delta_macro_f1=f1,
        delta_objective=score_changes(paired, before, after),
        overfitting_gap_a_vs_c=round_score(f1["A"] - f1["C"]) if {"A", "C"} <= f1.keys() else None,
        winner_is_declared=declared_winner is not None,
        held_out=held_out,
        **spent | observed,
    )
