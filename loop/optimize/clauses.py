"""This module splits a prompt into the parts that `trim` may cut, and writes it without some.

A prompt is read as a tree whose leaves are its parts. Whatever else a node holds, such as a
heading, a bullet, a pair of tags or a separator, goes when the last part under it goes.
"""

import re
from collections.abc import Collection, Sequence

from loop.axes.axis import labels_in
from loop.optimize.prompt_parser import Node, PromptParser
from loop.runlog.records import Fixed, Part, Row
from loop.runlog.setup import ClassifierSetup

_CROSS_REFERENCE = re.compile(r"(?i)\b(?:rule|step|item|point)s? #?\d|第\s*\d")


class Outline:
    """These are a classifier's parts: those of its instructions in order, and then its examples.

    `unmeasured` are the labels that B has no row of. Their definitions and examples stay.
    """

    def __init__(
        self,
        setup: ClassifierSetup,
        prompt: str,
        examples: Sequence[Row] = (),
        unmeasured: Collection[str] = (),
    ) -> None:
        self._prompt = prompt
        parser = PromptParser(setup, prompt, unmeasured)
        self._root = parser.parse()
        self._frozen = tuple(prompt[start:end] for start, end in parser.frozen.items())
        self._leaves = self._root.leaves if self._root.children else []
        self._renumbers = not _CROSS_REFERENCE.search(prompt)
        self.parts = [
            Part(start=x.start, end=x.end, fixed=x.fixed, breaks=prompt.count("\n", end, x.start))
            for end, x in zip([0, *(x.end for x in self._leaves)], self._leaves, strict=False)
        ]
        for row in examples:
            is_blind = set(labels_in(row.labels[setup.primary_axis or ""])) & set(unmeasured)
            fixed: Fixed | None = "unmeasured" if is_blind else None
            self.parts.append(Part(start=0, end=len(row.text), example=row.id, fixed=fixed))

    def without(self, cut: Collection[int]) -> tuple[str, list[str]]:
        """Returns the instructions, and the ids of the examples, without these parts."""
        gone = {id(leaf) for at, leaf in enumerate(self._leaves) if at in cut}
        examples = [x.example for at, x in enumerate(self.parts) if x.example and at not in cut]
        return self._written(self._root, gone)[0], examples

    def _written(self, node: Node, gone: set[int]) -> tuple[str, list[str]]:
        """Returns what is left of a node, and the gaps that came after the end of that."""
        text, children = self._prompt, node.children
        if not children:
            return "" if id(node) in gone else text[node.start : node.end], []
        left, gaps, dropped = "", list[str](), 0
        for before, child in zip([None, *children], children, strict=False):
            gaps += [text[before.end : child.start]] if before else []
            if child.number is None or not before or before.number != child.number - 1:
                dropped = 0
            written, later_gaps = self._written(child, gone)
            if not written:
                dropped += 1
                continue
            if dropped and child.number and self._renumbers:
                written = re.sub(r"\d+", str(child.number - dropped), written, count=1)
            left = self._joined(left, _widest(gaps) + written) if left else written
            gaps = later_gaps
        opening, closing = text[node.start : children[0].start], text[children[-1].end : node.end]
        if not left:
            return "", []
        if closing.strip() and gaps and left.endswith(self._frozen):
            closing = _widest(gaps) + closing.lstrip()  # Only a blank line ends a frozen block.
        spaces = [gap for gap in gaps if gap.isspace() and not closing]
        return opening + self._joined(left, closing), spaces

    def _joined(self, left: str, rest: str) -> str:
        """Joins two texts. Spaces from the end of a line that went must not join a frozen one."""
        return left + (rest.lstrip(" \t\r") if left.endswith(self._frozen) else rest)


def _widest(gaps: list[str]) -> str:
    """Picks, of the gaps between two parts that stay, the one that keeps them furthest apart."""
    return max(gaps, key=lambda gap: gap.count("\n"))
