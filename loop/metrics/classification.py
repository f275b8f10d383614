"""Scores of one set of answers. A `None` answer is wrong and makes no new class."""

from collections import Counter
from collections.abc import Sequence
from math import fsum

Answers = Sequence[str | None]


def accuracy(truth: Sequence[str], answers: Answers) -> float:
    return sum(label == answer for label, answer in zip(truth, answers, strict=True)) / len(truth)


def per_class_f1(truth: Sequence[str], answers: Answers) -> dict[str, float]:
    """F1 of each label present in the truth, in alphabetical order."""
    support, given = Counter(truth), Counter(answers)
    hits = Counter(label for label, answer in zip(truth, answers, strict=True) if label == answer)
    return {label: 2 * hits[label] / (support[label] + given[label]) for label in sorted(support)}


def macro_f1(truth: Sequence[str], answers: Answers) -> float:
    by_label = per_class_f1(truth, answers)
    return fsum(by_label.values()) / len(by_label)


def confusions(truth: Sequence[str], answers: Answers) -> dict[tuple[str, str | None], int]:
    """Counts of (true label, wrong answer), the largest first."""
    counts = Counter(pair for pair in zip(truth, answers, strict=True) if pair[0] != pair[1])
    return dict(sorted(counts.items(), key=lambda item: (-item[1], item[0][0], item[0][1] or "")))
