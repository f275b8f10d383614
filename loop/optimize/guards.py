"""Free checks on a proposal, made before any row is paid for."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from loop.runlog.prompt_text import CopyFinder, frozen_span
from loop.runlog.records import Axis, RunMetadata

# A revision shorter than this share of its parent has lost its content.
COLLAPSE_SHARE = 0.25

_PLACEHOLDER = re.compile(r"\{\{\s*([\w.-]+)\s*\}\}")


@dataclass(frozen=True)
class Constraints:
    max_chars: int
    frozen_headings: Sequence[str] = ()
    guarded_labels: Sequence[str] = ()

    @classmethod
    def of(cls, axes: Mapping[str, Axis], max_chars: int) -> "Constraints":
        guardrails = [axis for axis in axes.values() if axis.role == "guardrail"]
        return cls(
            max_chars,
            [axis.frozen_block for axis in axes.values() if axis.frozen_block],
            [label for axis in guardrails for label in axis.labels],
        )


@dataclass(frozen=True)
class Guards:
    constraints: Constraints
    copies: CopyFinder

    @classmethod
    def of(cls, metadata: RunMetadata, constraints: Constraints) -> "Guards":
        a_texts = [row.text for row in (metadata.rows or {})["A"]]
        labels = [label for axis in metadata.axes.values() for label in axis.labels]
        return cls(constraints, CopyFinder(a_texts, "\n".join([metadata.start_prompt, *labels])))

    def violation(self, parent: str, revised: str, tried: Collection[str]) -> str | None:
        """Why the revision may not be scored, in words that the proposer can act on."""
        return (
            _unusable(parent, revised, self.constraints.max_chars)
            or ("this exact prompt has already been tried" if revised in tried else None)
            or _frozen_block_changed(parent, revised, self.constraints.frozen_headings)
            or _guarded_label_dropped(parent, revised, self.constraints.guarded_labels)
            or _placeholders_changed(parent, revised)
            or self._row_copied(revised)
        )

    def _row_copied(self, revised: str) -> str | None:
        if copied := next(iter(self.copies.find(revised).values()), None):
            return f'it copies text from a row of A ("{copied}"); state a general rule instead'
        return None


def _unusable(parent: str, revised: str, max_chars: int) -> str | None:
    if not revised.strip():
        return "the revised prompt is empty"
    if revised.split() == parent.split():
        return "it changes nothing"
    if len(revised) > max_chars:
        return f"it has {len(revised):,} characters, over the cap of {max_chars:,}"
    if len(revised) < COLLAPSE_SHARE * len(parent):
        return f"it collapses the prompt from {len(parent):,} to {len(revised):,} characters"
    return None


def _frozen_block_changed(parent: str, revised: str, headings: Sequence[str]) -> str | None:
    for heading in headings:
        if _blocks(parent, heading) != _blocks(revised, heading):
            return (
                f'it changes the frozen block "{heading}", which must stay byte for byte, '
                "with a blank line or the end of the prompt after it"
            )
    return None


def _blocks(prompt: str, heading: str) -> list[str]:
    """Every block under the heading, so that a second one cannot overrule the first."""
    blocks = []
    while span := frozen_span(prompt, heading):
        blocks.append(prompt[span[0] : span[1]])
        prompt = prompt[span[1] :]
    return blocks


def _guarded_label_dropped(parent: str, revised: str, labels: Sequence[str]) -> str | None:
    for label in labels:
        # Only Latin letters mark a longer word: other scripts put no space round a label.
        mention = re.compile(rf"(?<![a-z0-9]){re.escape(label)}(?![a-z0-9])", re.IGNORECASE)
        before, after = len(mention.findall(parent)), len(mention.findall(revised))
        if after < before:
            return f'it mentions the guardrail label "{label}" {after} times, down from {before}'
    return None


def _placeholders_changed(parent: str, revised: str) -> str | None:
    before, after = set(_PLACEHOLDER.findall(parent)), set(_PLACEHOLDER.findall(revised))
    for verb, names in (("drops", before - after), ("invents", after - before)):
        if names:
            return f"it {verb} the placeholder {{{{{min(names)}}}}}"
    return None
