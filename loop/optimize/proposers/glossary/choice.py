"""Chooses one edit's terms: the few that help most on A, and the cues that do it harm."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from loop.models.local.embedders import stem
from loop.optimize.proposers.glossary.fits import Fit
from loop.words import words

TERMS_PER_LABEL = 2
# The least gain that is worth a term's characters, or the loss of a cue.
LEAST_GAIN = 0.3
LEAST_GAIN_TO_REMOVE = 1.0
# What a label's first new term costs besides itself: a line, or at worst a section.
_LINE_CHARS = 40


@dataclass
class TermChanges:
    added: dict[str, list[str]] = field(default_factory=dict)
    removed: dict[str, list[str]] = field(default_factory=dict)


def choose(
    fit: Fit,
    cues: Mapping[str, list[str]],
    removable: Mapping[str, list[str]],
    terms: Mapping[str, Sequence[str]],
    room: int,
) -> TermChanges:
    """`terms` holds each label's candidates, in the order that the labels take their turns."""
    changes = TermChanges()
    options = {label: fit.describing(label, own) for label, own in terms.items() if own}
    for _ in range(TERMS_PER_LABEL):
        for label, own in options.items():
            known = {_stems(cue) for cue in (*cues[label], *changes.added.get(label, ()))}
            overhead = 2 if label in changes.added else len(label) + _LINE_CHARS
            fresh = [t for t in own if _stems(t) not in known and len(t) + overhead <= room]
            if term := _apply_best(fit, label, fresh, 1, LEAST_GAIN):
                changes.added.setdefault(label, []).append(term)
                room -= len(term) + overhead
    for label, own in removable.items():
        if cue := _apply_best(fit, label, fit.doubtful(label, own), -1, LEAST_GAIN_TO_REMOVE):
            changes.removed[label] = [cue]
    return changes


def _apply_best(fit: Fit, label: str, cues: Sequence[str], sign: int, least: float) -> str | None:
    if not cues:
        return None
    # Rounding keeps the choice the same on every processor.
    gains = fit.gains(label, cues, sign).round(2)
    if gains.max() < least:
        return None
    best = cues[int(gains.argmax())]
    fit.apply(label, best, sign)
    return best


def _stems(text: str) -> frozenset[str]:
    return frozenset(map(stem, words(text)))
