"""This keyless proposer for the embedding models edits the cues in each label's definition.

It adds a few terms that mark the label's rows, drops cues that mislead, and leaves all else as it
was.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from loop.axes.axis import labels_in
from loop.metrics.counts import Floats
from loop.models.embedders import Embedder, LabelCues, read_cues
from loop.optimize.feedback import Brief, Feedback, NoProposal, Proposal
from loop.optimize.proposers.glossary_terms import (
    MentionFit,
    NearestLabelFit,
    TermChanges,
    choose,
    typical_terms,
)
from loop.reports.wording import MINED_ROWS
from loop.runlog.prompts import frozen_span
from loop.text import count, listing

_ALSO = re.compile(r"\s*also:")


# How much more a label's rows weigh while its recall is wanted, or less while its precision is.
_EMPHASIS = 3.0
_NAMED = 3


class PromptEditor:
    def __init__(
        self,
        prompt: str,
        axis: str,
        labels: Mapping[str, LabelCues],
        frozen_headings: Sequence[str],
    ) -> None:
        self._lines = prompt.split("\n")
        self._axis = axis
        self._labels = labels
        self._frozen: set[int] = set()
        for span in filter(None, (frozen_span(prompt, heading) for heading in frozen_headings)):
            first, last = (prompt.count("\n", 0, end) for end in span)
            self._frozen.update(range(first, last + 1))

    def removable(self, label: str) -> list[str]:
        """Returns the cues that may go, which never include the last on the user's own line."""
        return [
            cue
            for cue, at in self._labels[label].lines.items()
            if at not in self._frozen and "{{" not in cue
            if ";" in self._lines[at] or _ALSO.match(self._lines[at])
        ]

    def edited(self, changes: TermChanges) -> str:
        lines, homeless = list(self._lines), []
        for label, cues in changes.removed.items():
            for cue in cues:
                line = self._labels[label].lines[cue]
                lines[line] = _without(lines[line], cue)
        for label, terms in changes.added.items():
            found, listed = self._labels[label], "; ".join(terms)
            if (at := found.last_line) is None or at in self._frozen:
                homeless.append(f"- {label}: {listed}\n")
            elif _ALSO.match(lines[at]):
                lines[at] += f"{';' * (not lines[at].endswith(':'))} {listed}"
            else:
                lines[at] += f"\n{found.indent}  also: {listed}"
        revised = "\n".join(line for line in lines if not _ALSO.fullmatch(line))
        if homeless:
            return f"{revised.rstrip(chr(10))}\n\nMore on {self._axis}:\n{''.join(homeless)}"
        return revised


def _without(line: str, cue: str) -> str:
    part = rf"[ .]*{re.escape(cue)}[ .]*"
    # After a semicolon, before one, or alone after its lead-in.
    for pattern in (
        rf";{part}(?=;|$)",
        rf"(?<![\w;,]\s)(?<!\w){re.escape(cue)}[ .]*;\s*",
        rf"(?<=:){part}$",
    ):
        shorter, found = re.subn(pattern, "", line, count=1)
        if found:
            return shorter
    return line


class GlossaryProposer:
    def __init__(self, embedder: Embedder) -> None:
        self._embedder = embedder
        self._mined: tuple[Brief, dict[str, dict[str, int]]] | None = None

    def propose(self, feedbacks: Sequence[Feedback]) -> list[Proposal | NoProposal]:
        return [
            self._propose(each, is_first=not (at or each.rejections))
            for at, each in enumerate(feedbacks)
        ]

    def _propose(self, feedback: Feedback, *, is_first: bool) -> Proposal | NoProposal:
        brief, axis = feedback.brief, feedback.brief.axis
        rows = brief.a_rows[:MINED_ROWS]
        texts, truth = (
            [row.text for row in rows],
            [labels_in(row.labels[axis.name]) for row in rows],
        )
        if self._mined is None or self._mined[0] is not brief:
            self._mined = brief, typical_terms(texts, truth)
        terms = self._mined[1]
        found = read_cues(feedback.prompt, brief.axes)[axis.name]
        editor = PromptEditor(feedback.prompt, axis.name, found, brief.constraints.frozen_headings)
        weights = _weights(feedback, truth)
        if not is_first:  # Further proposals for one prompt differ by a resampling of A.
            weights *= np.random.default_rng(feedback.draw).exponential(size=len(rows))
        cues = {label: own.cues for label, own in found.items()}
        kind = MentionFit if axis.takes_several else NearestLabelFit
        f1 = dict(zip(axis.labels, feedback.counts.f1[0], strict=True))
        changes = choose(
            kind(self._embedder, cues, texts, truth, weights),
            cues,
            {label: editor.removable(label) for label in cues},
            {label: list(terms[label]) for label in sorted(terms, key=lambda x: (f1[x], x))},
            brief.constraints.max_chars - len(feedback.prompt),
        )
        if not (changes.added or changes.removed):
            return NoProposal("no term that several rows of a label share helps on A any more")
        return Proposal(
            editor.edited(changes), _rationale(feedback, changes, terms), _summary(changes)
        )


def _weights(feedback: Feedback, truth: Sequence[Sequence[str]]) -> Floats:
    """Weighs the rows so that labels count alike, unless the objective or a floor leans on one."""
    if feedback.brief.axis.takes_several:
        return np.ones(len(truth))
    objective = feedback.brief.objective
    sizes = Counter(own[0] for own in truth)
    weights = {label: len(truth) / len(sizes) / size for label, size in sizes.items()}
    reached = objective.reached(feedback.counts)
    missed: list[tuple[str | None, str]] = [
        (floor.label, floor.rate) for floor, rate in reached.items() if rate < floor.least
    ]
    for label, rate in missed or [(objective.label, objective.name)]:
        if label in weights:
            weights[label] *= {"recall": _EMPHASIS, "precision": 1 / _EMPHASIS}.get(rate, 1)
    return np.array([weights[own[0]] for own in truth])


def _rationale(
    feedback: Feedback, changes: TermChanges, terms: Mapping[str, Mapping[str, int]]
) -> str:
    confusions = [
        f"{pair.replace('->', ' read as ')} ({n})" for pair, n in feedback.confusions.items()
    ]
    sentences = [f"The largest confusions on A were {listing(confusions[:_NAMED])}."]
    uses = [
        f"“{added[0]}” is in {terms[label][added[0]]} rows of {label}"
        for label, added in changes.added.items()
    ]
    if uses:
        sentences.append(
            "Each new term is common in its label's rows and helped most on all of A: "
            f"{listing(uses[:_NAMED])}."
        )
    if harmful := [f"“{cues[0]}” from {label}" for label, cues in changes.removed.items()]:
        sentences.append(
            f"It drops {listing(harmful, _NAMED)}, since the classifier does better on A without."
        )
    return " ".join(sentences)


def _summary(changes: TermChanges) -> str:
    added, removed = (sum(map(len, side.values())) for side in (changes.added, changes.removed))
    labels = listing(list(changes.added or changes.removed), _NAMED + 2)
    if not added:
        return f"Dropped {count(removed, 'misleading cue')} from {labels}"
    dropped = f", and dropped {count(removed, 'misleading cue')}" if removed else ""
    return f"Added {count(added, 'term')} to {labels}{dropped}"
