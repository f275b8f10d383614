"""Copies of a text that is too short for its overlap with another to show anything."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import lru_cache
from itertools import chain

from loop.tables.same_row.normalize import Normalized, Tokens, normalize
from loop.tables.same_row.overlap import FEW_TEXTS, Link

_LEAST_TOKENS = 3
_MOST_CHARS, _MOST_INLINE_CHARS = 2000, 150
_MOST_PARTS_ADDED = 8
_CLAUSE_END = re.compile(r"(?<=[.!?:>\]])\s+|(?<=[。！？：])|\s+(?:--?|—|(?=[(\[]))\s*")
# A name, a company and a number, under a blank line.
_ADDRESS_BLOCK = re.compile(r"\n\s*\n(?:[^\n!?]{1,40}\n){1,5}[^\n!?]{1,40}$")
_MOST_TYPO_TOKENS, _MOST_TYPO_USES = 20, 3
_TYPO_LETTERS = range(4, 20)


def enclosing(texts: Mapping[str, Normalized], places: Mapping[Tokens, int]) -> Iterator[Link]:
    """Texts that add lines or sentences round another text, or round the same message."""
    core_of = lru_cache(10_000)(lambda part: normalize(part).core)
    outers: dict[Tokens, set[int]] = defaultdict(set)
    for text, outer in texts.items():
        if len(text) > _MOST_CHARS:
            continue
        ends = _ends([*map(core_of, _parts(text))])
        messages = map(core_of, _messages(text))
        for inner in chain(filter(places.__contains__, ends), messages):
            if len(inner) >= _LEAST_TOKENS:
                outers[inner].add(places[outer.core])
    for inner, found in outers.items():
        if len(found) <= FEW_TEXTS:
            first = places.get(inner, min(found))
            yield from ((1.0, first, other) for other in found)


def misspelt(places: Mapping[Tokens, int]) -> Iterator[Link]:
    """Texts that differ in one slip: a rare word in place of a commoner one like it."""
    short = [tokens for tokens in places if _LEAST_TOKENS < len(tokens) <= _MOST_TYPO_TOKENS]
    uses = Counter(chain.from_iterable(map(set, places)))
    common = defaultdict(list)
    for word in set(chain.from_iterable(short)):
        for spelling in _spellings(word) if uses[word] > 1 else ():
            common[spelling].append(word)
    for tokens in short:
        for at, word in enumerate(tokens):
            spellings = _spellings(word) if uses[word] <= _MOST_TYPO_USES else ()
            for meant in {each for spelling in spellings for each in common.get(spelling, ())}:
                other = places.get((*tokens[:at], meant, *tokens[at + 1 :]))
                if other is not None and uses[meant] > uses[word]:
                    yield 1 - 1 / len(tokens), places[tokens], other


def _parts(text: str) -> list[str]:
    """Its lines, or the sentences of a short line. There are none if it has only one."""
    parts = text.splitlines()
    if len(parts) == 1 and len(text) <= _MOST_INLINE_CHARS:
        parts = _CLAUSE_END.split(text)
    parts = [part for part in parts if part.strip()]
    return parts if len(parts) > 1 else []


def _ends(parts: Sequence[Tokens]) -> Iterator[Tokens]:
    for cut in range(1, min(len(parts), _MOST_PARTS_ADDED + 1)):
        yield tuple(chain.from_iterable(parts[:-cut]))
        yield tuple(chain.from_iterable(parts[cut:]))


def _messages(text: str) -> Iterator[str]:
    """What a reply quotes, and what stands above a signature."""
    if quoted := [line for line in text.splitlines() if line.lstrip().startswith(">")]:
        yield "\n".join(quoted)
    if block := _ADDRESS_BLOCK.search(text):
        yield text[: block.start()]


def _spellings(word: str) -> set[str]:
    """Two words share one of these if a letter is added, changed or swapped."""
    if len(word) not in _TYPO_LETTERS or not word.isalpha():
        return set()
    return {word, *(word[:at] + word[at + 1 :] for at in range(len(word)))}
