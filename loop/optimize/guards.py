"""The guards are free checks on a proposal, made before any row is paid for."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from loop.optimize.settings import MOST_EXAMPLES
from loop.placeholders import placeholders
from loop.request_forms import reply_format, texts_in, turns_of
from loop.runlog.prompts import CopyFinder, keeps_block
from loop.runlog.records import Iteration, RunMetadata
from loop.runlog.setup import RequestBody

# A revision shorter than this share of its parent has lost its content.
COLLAPSE_SHARE = 0.25


class PromptVersion(NamedTuple):
    """The loop edits these two parts of a classifier, and no other."""

    prompt: str
    examples: tuple[str, ...] = ()

    @classmethod
    def of(cls, step: Iteration) -> "PromptVersion":
        return cls(step.prompt, tuple(step.examples))


@dataclass(frozen=True)
class Constraints:
    max_chars: int
    frozen_headings: Sequence[str] = ()
    guarded_labels: Sequence[str] = ()
    most_examples: int = 0
    must_say_json: bool = False
    """OpenAI rejects a request for a JSON object in which no message has that word."""

    @classmethod
    def of(cls, metadata: RunMetadata) -> "Constraints":
        axes = metadata.axes
        guardrails = [axis for axis in axes.values() if axis.role == "guardrail"]
        most = metadata.rules.most_examples
        if most is None:
            most = min(MOST_EXAMPLES, len(metadata.scored_rows["A"]) // 2)
        return cls(
            metadata.max_prompt_chars or 0,
            [axis.frozen_block for axis in axes.values() if axis.frozen_block],
            [label for axis in guardrails for label in axis.labels],
            most if metadata.examples is None else metadata.examples,
            _must_say_json(metadata.request),
        )


@dataclass(frozen=True)
class Guards:
    constraints: Constraints
    copies: CopyFinder
    a_ids: Collection[str] = ()

    @classmethod
    def of(cls, metadata: RunMetadata) -> "Guards":
        a_rows = (metadata.rows or {})["A"]
        a_texts = [row.text for row in a_rows]
        labels = [label for axis in metadata.axes.values() for label in axis.labels]
        own_wording = "\n".join([metadata.start_prompt, *labels])
        return cls(
            Constraints.of(metadata), CopyFinder(a_texts, own_wording), {row.id for row in a_rows}
        )

    def violation(
        self, parent: PromptVersion, revised: PromptVersion, tried: Collection[PromptVersion]
    ) -> str | None:
        """Says why the revision may not be scored, in words that the proposer can act on."""
        if revised.prompt.split() == parent.prompt.split() and revised.examples == parent.examples:
            return "it changes nothing"
        if revised in tried:
            return "this exact prompt has already been tried"
        if revised.examples and not self.constraints.most_examples:
            return "it names examples, and this run allows none"
        # An earlier run may have left the baseline more examples than this one would choose.
        named = () if revised.examples == parent.examples else revised.examples
        return self._bad_examples(named) or self._bad_text(parent.prompt, revised.prompt)

    def _bad_examples(self, ids: Sequence[str]) -> str | None:
        # An id of B or C is turned down in the same words as a made-up one, and so tells nothing.
        if unknown := [name for name in ids if name not in self.a_ids]:
            return f"its example {unknown[0][:40]!r} is not the id of a training row"
        if len(set(ids)) < len(ids):
            return "it names an example twice"
        if len(ids) > (most := self.constraints.most_examples):
            return f"it has {len(ids):,} examples, over the cap of {most:,}"
        return None

    def _bad_text(self, parent: str, revised: str) -> str | None:
        return (
            _unusable(parent, revised, self.constraints.max_chars)
            or _frozen_block_changed(parent, revised, self.constraints.frozen_headings)
            or _guarded_label_dropped(parent, revised, self.constraints.guarded_labels)
            or _json_dropped(parent, revised, self.constraints.must_say_json)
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
    if len(revised) > max_chars:
        return f"it has {len(revised):,} characters, over the cap of {max_chars:,}"
    if len(revised) < COLLAPSE_SHARE * len(parent):
        return f"it collapses the prompt from {len(parent):,} to {len(revised):,} characters"
    return None


def _frozen_block_changed(parent: str, revised: str, headings: Sequence[str]) -> str | None:
    for heading in headings:
        if not keeps_block(parent, revised, heading):
            return (
                f'it changes the frozen block "{heading}", which must stay byte for byte, '
                "with a blank line or the end of the prompt after it"
            )
    return None


def _guarded_label_dropped(parent: str, revised: str, labels: Sequence[str]) -> str | None:
    for label in labels:
        # Only Latin letters mark a longer word: other scripts put no space round a label.
        mention = re.compile(rf"(?<![a-z0-9]){re.escape(label)}(?![a-z0-9])", re.IGNORECASE)
        before, after = len(mention.findall(parent)), len(mention.findall(revised))
        if after < before:
            return f'it mentions the guardrail label "{label}" {after} times, down from {before}'
    return None


def _must_say_json(request: RequestBody | None) -> bool:
    if request is None or (reply_format(request.body) or {}).get("type") != "json_object":
        return False
    return not any("json" in text.lower() for _, text in texts_in(turns_of(request.body)))


def _json_dropped(parent: str, revised: str, must_say_json: bool) -> str | None:
    if must_say_json and "json" in parent.lower() and "json" not in revised.lower():
        return 'it drops the word "JSON", without which the server rejects this request'
    return None


def _placeholders_changed(parent: str, revised: str) -> str | None:
    before, after = placeholders(parent), placeholders(revised)
    for verb, names in (("drops", before - after), ("invents", after - before)):
        if names:
            return f"it {verb} the placeholder {{{{{min(names)}}}}}"
    return None
