"""Blocks of a prompt that no edit may change."""

import re


def frozen_span(prompt: str, heading: str) -> tuple[int, int] | None:
    """From the line that starts with the heading to the next blank line."""
    block = re.search(
        rf"^[ \t#*]*{re.escape(heading)}[^\n]*(?:\n[^\S\n]*\S[^\n]*)*", prompt, re.MULTILINE
    )
    return block.span() if block else None


def keeps_block(before: str, after: str, heading: str) -> bool:
    return _blocks(before, heading) == _blocks(after, heading)


def _blocks(prompt: str, heading: str) -> list[str]:
    """Every block under the heading, so that a second one cannot overrule the first."""
    blocks = []
    while span := frozen_span(prompt, heading):
        blocks.append(prompt[span[0] : span[1]])
        prompt = prompt[span[1] :]
    return blocks
