"""Prepares a card for each edit: what the proposer saw, what it changed, why, and the effect.

For a trim, it also marks each part of the prompt as kept or cut.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from difflib import SequenceMatcher
from itertools import accumulate, groupby
from typing import Literal, NamedTuple

from loop.metrics.intervals import PairedChange
from loop.reports.answers import Edit, edit_of
from loop.reports.findings import causes_of
from loop.reports.trims import PartResult, part_results
from loop.runlog.decisions import lineage
from loop.runlog.reader import RunLog
from loop.runlog.records import Failure, Iteration, Probe, Trial
from loop.runlog.schedule import failures_on_a
from site_builder.charts.chart import Timeline
from site_builder.diffs.history import ExampleChange, Revert, example_changes, reverts
from site_builder.diffs.layout import Diff, prompt_diff
from site_builder.pages.page import every_label
from site_builder.pages.run.scores import LabelTables, Scores, label_tables
from site_builder.privacy.rows import MARK

# All the cards' diffs together may take this many bytes of the page.
_DIFFS_SHARE = 1_600_000
# A change of no more lines than this leaves room for a row beneath it.
_BRIEF_LINES = 10
Fate = Literal["winner", "kept", "discarded"]


@dataclass(frozen=True)
class Card:
    """One iteration on the timeline.

    The baseline's card has no parent, and nothing that needs one.
    """

    record: Iteration
    fate: Fate
    tables: LabelTables
    tokens: int | None
    examples: list[ExampleChange]
    parent: int | None = None
    edit: Edit | None = None
    wrong_before: int | None = None
    """The parent was known to get this many rows of A wrong."""
    probed: Collection[str] = ()
    """The parent answered these rows outside A's sample, and the edit did not."""
    on_b: PairedChange | None = None
    replies: dict[str, str] = field(default_factory=dict)
    """Each row that the proposer read maps to the model's reply under the parent."""
    trials: Sequence[Trial] = ()
    diffs: dict[str, Diff] = field(default_factory=dict)
    """Each part of the prompt has a diff. A prompt of one part has the empty name."""
    reverts: Sequence[Revert] = ()
    same_prompt_as: int | None = None

    @property
    def number(self) -> int:
        return self.record.iteration

    @property
    def changes_examples(self) -> bool:
        return any(example.kind != "kept" for example in self.examples)

    @property
    def unchanged_parts(self) -> list[str]:
        return [name for name, diff in self.diffs.items() if name and diff.is_empty]

    @property
    def is_brief(self) -> bool:
        blocks = (block for diff in self.diffs.values() for block in diff.blocks)
        lines = sum(block.height for block in blocks if not block.is_folded)
        return lines <= _BRIEF_LINES and not self.changes_examples

    @property
    def confusions(self) -> list[tuple[str, int]]:
        """List the parent's errors on A, the commonest first."""
        return sorted(self.record.confusion_stats.items(), key=lambda item: -item[1])

    @property
    def unanswered(self) -> dict[str, int]:
        """Count the unanswered rows by cause."""
        return dict(causes_of(self.record).most_common())

    @property
    def fixed(self) -> set[str] | None:
        """Return the ids of the rows of A that the edit put right, where that is known."""
        effect = self.edit.splits.get("A") if self.edit else None
        return set(effect.fixed) if effect else None

    @property
    def failures(self) -> list[Failure]:
        """List the mistakes that the proposer read, with those that are still wrong first."""
        fixed = self.fixed or set()
        return sorted(self.record.failures_read, key=lambda failure: failure.id in fixed)

    @property
    def example(self) -> Failure | None:
        """Return the first mistake that the proposer read, so that no flattering one is picked."""
        return next((row for row in self.record.failures_read if row.text_snippet), None)


def cards_of(
    scores: Scores, timeline: Timeline, edits: Sequence[Edit], has_prompts: bool
) -> list[Card]:
    """Make a card for each iteration. `edits` come from the report, and a mock has none."""
    known = {edit.iteration: edit for edit in edits}
    steps = scores.log.iterations
    cards = [_card(scores, timeline, step, known.get(step.iteration)) for step in steps]
    if has_prompts:
        cards[1:] = _within_share([_with_diffs(card, scores.log, timeline) for card in cards[1:]])
    return cards


def examples_between(log: RunLog, before: int, after: int) -> list[ExampleChange]:
    old, new = (log.metadata.rows_of_a(log.iterations[at].examples) for at in (before, after))
    return example_changes(old, new, log.metadata.primary_axis or "")


def _card(scores: Scores, timeline: Timeline, record: Iteration, edit: Edit | None) -> Card:
    log, number, spent = scores.log, record.iteration, record.tokens_spent
    fate: Fate = "kept" if number in timeline.ancestry else "discarded"
    fate = "winner" if number == timeline.best else fate
    if not number:
        return Card(record, fate, label_tables(scores, 0, None), spent, examples_between(log, 0, 0))
    parent, before = timeline.parents[number], log.iterations[number - 1].tokens_spent
    probes = [x for x in log.every(Probe) if x.parent == parent and x.iteration <= number]
    has_answers = "A" in (log.iterations[parent].predictions or {})
    wrong = failures_on_a(log.metadata, log.iterations[parent], probes)
    return Card(
        record,
        fate,
        tables=label_tables(scores, number, parent),
        tokens=None if spent is None or before is None else spent - before,
        examples=examples_between(log, parent, number),
        parent=parent,
        edit=edit or edit_of(record, scores.sheets),
        wrong_before=len(wrong) if has_answers else None,
        probed={name for probe in probes for name in probe.ids},
        on_b=scores.change(parent, number, "B"),
        replies=_replies(log, log.iterations[parent], probes, record),
        trials=[trial for trial in log.every(Trial) if trial.iteration == number],
    )


def _replies(
    log: RunLog, parent: Iteration, probes: Sequence[Probe], record: Iteration
) -> dict[str, str]:
    read = {failure.id for failure in record.failures_read}
    by_row = zip(log.metadata.scored_rows.get("A", ()), parent.replies, strict=False)
    replies = {row.id: reply for row, reply in by_row}
    for probe in probes:
        replies.update(zip(probe.ids, probe.replies, strict=False))
    return {name: reply for name, reply in replies.items() if reply and name in read}


def _with_diffs(card: Card, log: RunLog, timeline: Timeline) -> Card:
    steps, labels = log.iterations, every_label(log.metadata)
    parent, record = steps[timeline.parents[card.number]], card.record
    old, new = {"": parent.prompt}, {"": record.prompt}
    if parent.parts and record.parts:
        old, new = parent.parts, record.parts
    frozen = [axis.frozen_block for axis in log.metadata.axes.values() if axis.frozen_block]
    variants = [(step.prompt, step.examples) for step in steps]
    first_with_it = variants.index(variants[card.number])
    return replace(
        card,
        diffs={
            name: prompt_diff(old.get(name, ""), new.get(name, ""), frozen, labels)
            for name in new | old
        },
        reverts=reverts({at: steps[at].prompt for at in lineage(steps, card.number)}),
        same_prompt_as=first_with_it if first_with_it not in (card.number, card.parent) else None,
    )


class Outcome(NamedTuple):
    part: PartResult
    number: int


@dataclass(frozen=True)
class MarkedLine:
    """Whole lines of the untrimmed prompt, or one example, with the parts that are in them."""

    pieces: list[tuple[str, PartResult | None]]
    """Each text is a part, or lies between two. A private page's parts may have no text."""
    example: ExampleChange | None = None

    @property
    def outcomes(self) -> list[Outcome]:
        """List what became of the parts. Neighbours that share a result have one entry."""
        parts = (part for _, part in self.pieces if part)
        runs = [[*run] for _, run in groupby(parts, lambda x: (x.outcome, x.iteration, x.effect))]
        numbers = accumulate(not run[0].fixed for run in runs)
        return [Outcome(run[-1], int(number)) for run, number in zip(runs, numbers, strict=True)]

    @property
    def numbered(self) -> list[tuple[str, PartResult | None, int | None]]:
        """List the pieces, with an outcome's number after the last part that has that outcome."""
        numbers = {id(each.part): each.number for each in self.outcomes}
        return [(text, part, numbers.get(id(part))) for text, part in self.pieces]


def marked_lines(log: RunLog, original: str) -> list[MarkedLine]:
    """Mark a trim's parts in the prompt as the page may show it. `original` only places them."""
    assert log.metadata.trims
    shown, lines, pieces = log.metadata.start_prompt, [], list[tuple[str, PartResult | None]]()
    places, taken = _places_in(shown, original), 0
    examples = {each.id: each for each in examples_between(log, 0, 0)}
    results = part_results(log)
    for part, result in zip(log.metadata.trims.parts, results, strict=True):
        if part.example:
            break
        start, end = (places[min(at, len(original))] for at in (part.start, part.end))
        closing, line_end, opening = shown[taken:start].partition("\n")
        if pieces and part.breaks:
            lines.append(MarkedLine([*pieces, (closing, None)]))
            pieces, closing, line_end = [], "", ""
            heading, _, opening = opening.rpartition("\n")
            lines += [MarkedLine([(heading, None)])] if heading.strip() else []
        pieces += (closing + line_end + opening, None), (shown[start:end], result)
        taken = end
    lines += [MarkedLine([*pieces, (shown[taken:].rstrip(), None)])] if pieces else []
    return lines + [MarkedLine([(x.text, x)], examples.get(x.id)) for x in results if x.id]


def _places_in(shown: str, original: str) -> list[int]:
    """Map each offset of a prompt to one in its masked copy, which has the same lines or none."""
    places, start = list[int](), 0
    for line, masked in zip(original.split("\n"), shown.split("\n"), strict=False):
        # No letter of a mark may pass for one of the line's.
        matcher = SequenceMatcher(
            None, line, masked.replace(MARK, "\0" * len(MARK)), autojunk=False
        )
        edits = [("equal", 0, len(line), 0, 0)] if line == masked else matcher.get_opcodes()
        for kind, first, last, low, high in edits:
            own = range(last - first)
            places += (start + (low + at if kind == "equal" or not at else high) for at in own)
        start += len(masked) + 1
        places.append(start - 1)
    return places + [len(shown)] * (len(original) + 1 - len(places))


def _within_share(cards: list[Card]) -> list[Card]:
    sizes = [diff.size for card in cards for diff in card.diffs.values()]
    if sum(sizes) <= _DIFFS_SHARE:
        return cards
    share = _DIFFS_SHARE // len(sizes)
    return [
        replace(card, diffs={name: diff.within(share) for name, diff in card.diffs.items()})
        for card in cards
    ]
