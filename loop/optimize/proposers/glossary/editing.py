"""Writes chosen terms into a prompt, and takes cues out of it, leaving all else as it was."""

import re
from collections.abc import Mapping, Sequence

from loop.models.local.cues import LabelCues
from loop.optimize.proposers.glossary.choice import TermChanges
from loop.rules.frozen import frozen_span

_ALSO = re.compile(r"\s*also:")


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
        """Parts of the label's definition, so long as the user's own line keeps one."""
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
