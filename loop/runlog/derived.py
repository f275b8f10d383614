"""Fields that follow from other fields. The writer fills them in and `verify` recomputes them."""

import difflib
import hashlib
import json
import re
from collections.abc import Collection, Mapping, Sequence

from loop.axes.axis import Axis
from loop.metrics.counts import Answers, Counts, Value
from loop.metrics.objective import Objective, round_score
from loop.runlog.records import AxisAnswers, Row, Score, Split, SplitScore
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


def without_examples(
    rows: Sequence[Row], answers: AxisAnswers, examples: Collection[str]
) -> tuple[list[Row], AxisAnswers]:
    """A prompt that shows a row with its label proves nothing by getting that row right."""
    kept = [at for at, row in enumerate(rows) if row.id not in examples]
    kept_answers = {axis: [given[at] for at in kept] for axis, given in answers.items()}
    return [rows[at] for at in kept], kept_answers


def split_score(metadata: ScoredSetup, rows: Sequence[Row], answers: AxisAnswers) -> SplitScore:
    axis = metadata.open_primary_axis()
    given = answers[axis.name]
    counts = Counts.of(axis, truth_of(rows, axis), given)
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
    """Each axis of this role that was answered, over the rows that have a label on it."""
    scores = {}
    for name, axis in metadata.open_axes().items():
        labelled = [at for at, row in enumerate(rows) if name in row.labels]
        if metadata.axes[name].role == role and name in answers and labelled:
            given = [answers[name][at] for at in labelled]
            truth = [rows[at].labels[name] for at in labelled]
            scores[name] = _score(axis, Counts.of(axis, truth, given), given)
    return scores


def score_changes(
    baseline: Mapping[Split, SplitScore], best: Mapping[Split, SplitScore], field: str = "objective"
) -> dict[Split, float]:
    return {
        split: round_score(getattr(best[split], field) - getattr(score, field))
        for split, score in baseline.items()
        if split in best
    }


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
