"""Which label each line of a prompt belongs to."""

import re
from collections.abc import Collection, Iterator, Sequence

from loop.words import words

_BULLET = re.compile(r"\W*(?:\d+[.)]\s)?\W*")
_NAME_END = re.compile(r"[:：=(]|\s[-–—]\s|$")
_ANSWER = re.compile(r"(?:->|=>|→)([^,;]*)")


def owners(lines: Sequence[str], labels: Collection[str]) -> Iterator[str | None]:
    """The label that a line defines or gives as an example's answer, or that it stands under."""
    by_words = {tuple(words(label)): label for label in labels if words(label)}
    owner, head = None, ""
    for line in lines:
        if defined := by_words.get(_opening_name(line)):
            owner, head = defined, line
        elif not _continues(head, line):
            owner = None
        answers = _ANSWER.findall(line)
        yield owner or (by_words.get(tuple(words(answers[-1]))) if answers else None)


def _opening_name(line: str) -> tuple[str, ...]:
    return tuple(words(_NAME_END.split(_without_bullet(line), maxsplit=1)[0]))


def _without_bullet(line: str) -> str:
    return _BULLET.sub("", line[:200], count=1)


def _continues(head: str, line: str) -> bool:
    if head.lstrip().startswith("#"):
        return not line.lstrip().startswith("#")
    if not line.strip():
        return False
    is_heading = len(words(_without_bullet(head))) == len(_opening_name(head))
    return is_heading or _indent(line) > _indent(head)


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())
