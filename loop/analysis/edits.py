"""What each edit did to the rows, against the prompt that it was made from."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from loop.analysis.answers import AnswerSheet
from loop.runlog.decisions import compared_with
from loop.runlog.records import Iteration, Split


@dataclass(frozen=True)
class Effect:
    fixed: list[str]
    """Row ids."""
    broken: list[str]
    confusion_change: dict[str, int]
    """Keyed `truth->answer`, the largest change first. A fall is good."""


@dataclass(frozen=True)
class Edit:
    iteration: int
    parent: int
    summary: str | None
    splits: dict[Split, Effect]
    """Those on which both it and its parent have predictions."""
    failures_read: int
    failures_fixed: int | None


def edit_of(step: Iteration, sheets: Mapping[Split, AnswerSheet]) -> Edit:
    parent = compared_with(step)
    effects = {
        split: _effect(sheet, parent, step.iteration)
        for split, sheet in sheets.items()
        if {parent, step.iteration} <= sheet.answers.keys()
    }
    read = {failure.id for failure in step.failures_read}
    return Edit(
        iteration=step.iteration,
        parent=parent,
        summary=step.edit_summary,
        splits=effects,
        failures_read=len(step.failures_read),
        failures_fixed=len(read.intersection(effects["A"].fixed)) if "A" in effects else None,
    )


def _effect(sheet: AnswerSheet, before: int, after: int) -> Effect:
    sheet = sheet.without_examples(before, after)
    change = Counter(sheet.confusions(after))
    change.subtract(sheet.confusions(before))
    ranked = sorted(change.items(), key=lambda item: (-abs(item[1]), item[0]))
    return Effect(
        fixed=[sheet.rows[index].id for index in sheet.fixed(before, after)],
        broken=[sheet.rows[index].id for index in sheet.fixed(after, before)],
        confusion_change={pair: count for pair, count in ranked if count},
    )
