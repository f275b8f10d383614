"""A card of the timeline: what the proposer saw, what it changed, why, and what became of it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

from loop.analysis.edits import Edit, edit_of
from loop.analysis.unanswered import causes_of
from loop.metrics.intervals import PairedChange
from loop.runlog.decisions import lineage
from loop.runlog.records import Failure, Iteration
from site_builder.charts.chart import Timeline
from site_builder.diffs.history import Revert, reverts
from site_builder.diffs.layout import Diff, prompt_diff
from site_builder.pages.run.label_tables import LabelTables, label_tables
from site_builder.pages.run.scores import Scores
from site_builder.pages.task import every_label

# Bytes in the page, for all of the cards' diffs together.
_DIFFS_SHARE = 1_600_000


@dataclass(frozen=True)
class Card:
    """The baseline has one too, with no parent and nothing that needs one."""

    record: Iteration
    fate: Literal["winner", "kept", "discarded"]
    tables: LabelTables
    tokens: int | None
    parent: int | None = None
    edit: Edit | None = None
    wrong_before: int | None = None
    """The rows of A that the parent got wrong."""
    on_b: PairedChange | None = None
    diff: Diff | None = None
    reverts: Sequence[Revert] = ()
    same_prompt_as: int | None = None

    @property
    def number(self) -> int:
        return self.record.iteration

    @property
    def confusions(self) -> list[tuple[str, int]]:
        """The parent's errors on A, the commonest first."""
        return sorted(self.record.confusion_stats.items(), key=lambda item: -item[1])

    @property
    def unanswered(self) -> dict[str, int]:
        """By cause."""
        return dict(causes_of(self.record).most_common())

    @property
    def fixed(self) -> set[str]:
        """The ids of the rows of A that the edit put right."""
        effect = self.edit.splits.get("A") if self.edit else None
        return set(effect.fixed) if effect else set()

    @property
    def failures(self) -> list[Failure]:
        """Those that it read. The ones that are still wrong come first."""
        fixed = self.fixed
        return sorted(self.record.failures_read, key=lambda failure: failure.id in fixed)

    @property
    def example(self) -> Failure | None:
        """The first that it read, so that no flattering one is picked."""
        return next((row for row in self.record.failures_read if row.text_snippet), None)


def cards_of(
    scores: Scores, timeline: Timeline, edits: Sequence[Edit], has_prompts: bool
) -> list[Card]:
    """`edits` are the report's. That of a mock has none."""
    known = {edit.iteration: edit for edit in edits}
    steps = scores.log.iterations
    cards = [_card(scores, timeline, step, known.get(step.iteration)) for step in steps]
    if has_prompts:
        cards[1:] = _within_share([_with_diff(card, scores, timeline) for card in cards[1:]])
    return cards


def _card(scores: Scores, timeline: Timeline, record: Iteration, edit: Edit | None) -> Card:
    number, spent = record.iteration, record.tokens_spent
    fate: Literal["winner", "kept", "discarded"] = (
        "winner" if number == timeline.best else "kept" if number in timeline.kept else "discarded"
    )
    if not number:
        return Card(record, fate, label_tables(scores, 0, None), spent)
    parent, before = timeline.parents[number], scores.log.iterations[number - 1].tokens_spent
    return Card(
        record,
        fate,
        tables=label_tables(scores, number, parent),
        tokens=None if spent is None or before is None else spent - before,
        parent=parent,
        edit=edit or edit_of(record, scores.sheets),
        wrong_before=(scores.rights(parent, "A") or []).count(False) if scores.sheets else None,
        on_b=scores.change(parent, number, "B"),
    )


def _with_diff(card: Card, scores: Scores, timeline: Timeline) -> Card:
    log, prompt = scores.log, card.record.prompt
    prompts = [step.prompt for step in log.iterations]
    frozen = [axis.frozen_block for axis in log.metadata.axes.values() if axis.frozen_block]
    first_with_it = prompts.index(prompt)
    return replace(
        card,
        diff=prompt_diff(
            prompts[timeline.parents[card.number]], prompt, frozen, every_label(log.metadata)
        ),
        reverts=reverts({at: prompts[at] for at in lineage(log.iterations, card.number)}),
        same_prompt_as=first_with_it if first_with_it not in (card.number, card.parent) else None,
    )


def _within_share(cards: list[Card]) -> list[Card]:
    if sum(card.diff.size for card in cards if card.diff) <= _DIFFS_SHARE:
        return cards
    share = _DIFFS_SHARE // len(cards)
    return [replace(card, diff=card.diff and card.diff.within(share)) for card in cards]
