"""Fields that follow from other fields. The writer fills them in and `verify` recomputes them."""

import difflib
import hashlib
import json
import re
from collections.abc import Mapping, Sequence

from loop.metrics import classification
from loop.runlog.records import Axis, AxisAnswers, Row, Score, Split, SplitScore

NO_ANSWER = "(no answer)"
# Rounding makes equal scores tie, whichever way their fractions were summed.
DECIMALS = 12


def split_hash(rows: Sequence[Row]) -> str:
    content = [[row.id, row.text, row.labels] for row in rows]
    canonical = json.dumps(content, ensure_ascii=False, sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(canonical.encode()).hexdigest()


def prompt_diff(parent: str, prompt: str) -> str:
    before, after = (re.findall(r"[^\n]*\n|[^\n]+", text) for text in (parent, prompt))
    return "".join(
        line if line.endswith("\n") else line + "\n\\ No newline at end of file\n"
        for line in difflib.unified_diff(before, after, "parent", "revised")
    )


def confusion_stats(truth: Sequence[str], answers: classification.Answers) -> dict[str, int]:
    return {
        f"{label}->{NO_ANSWER if answer is None else answer}": count
        for (label, answer), count in classification.confusions(truth, answers).items()
    }


def axis_score(rows: Sequence[Row], axis: str, answers: classification.Answers) -> Score | None:
    """The score over the rows that have a label on this axis, if any do."""
    truth = [row.labels[axis] for row in rows if axis in row.labels]
    given = [answer for row, answer in zip(rows, answers, strict=True) if axis in row.labels]
    if not truth:
        return None
    by_label = classification.per_class_f1(truth, given)
    return Score(
        macro_f1=round(classification.macro_f1(truth, given), DECIMALS),
        accuracy=round(classification.accuracy(truth, given), DECIMALS),
        per_class_f1={label: round(f1, DECIMALS) for label, f1 in by_label.items()},
        unanswered=given.count(None),
    )


def role_scores(
    role: str, axes: Mapping[str, Axis], rows: Sequence[Row], answers: AxisAnswers
) -> dict[str, Score]:
    """Scores of the measurable axes that have this role."""
    return {
        name: score
        for name, axis in axes.items()
        if axis.role == role and name in answers
        if (score := axis_score(rows, name, answers[name]))
    }


def split_score(axes: Mapping[str, Axis], rows: Sequence[Row], answers: AxisAnswers) -> SplitScore:
    (primary,) = role_scores("primary", axes, rows, answers).values()
    return SplitScore(**dict(primary), tracked=role_scores("tracked", axes, rows, answers))


def score_changes(
    baseline: Mapping[Split, SplitScore], best: Mapping[Split, SplitScore]
) -> dict[Split, float]:
    return {
        split: round(best[split].macro_f1 - score.macro_f1, DECIMALS)
        for split, score in baseline.items()
    }


def overfitting_gap(changes: Mapping[Split, float]) -> float:
    return round(changes["A"] - changes["C"], DECIMALS)
