"""How words are compared, and which of them are known to be ordinary."""

import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from pathlib import Path

import regex

from loop.words import WORD, text_key

# These join other words, so they say nothing about a row even when they stand beside its words.
_FUNCTION_WORDS = """
    a about after all also an and any are as at be because been before but by can could did do
    does each for from had has have he her here his how i if in into is it its me more most my
    never no not now of on one only or other our out over she should so some such than that the
    their them then there these they this those to two up us was we were what when where which
    while who why will with would yes you your
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
# Not -er or -man, which turn ordinary words into surnames.
_ENDINGS = {
    "s": [""],
    "es": [""],
    "ies": ["y"],
    "ied": ["y"],
    "ed": ["", "e"],
    "ing": ["", "e"],
    "ly": [""],
}
_ACCENT = regex.compile(r"(?<=\p{Latin})\p{Mn}+")
_SHORTEST_STEM = 3


@lru_cache(2**16)
def word_key(word: str) -> str:
    """Equal for words that differ only in letter case, accents or a possessive ending."""
    plain = _ACCENT.sub("", unicodedata.normalize("NFKD", text_key(word)))
    return unicodedata.normalize("NFC", plain).replace("’", "'").removesuffix("'s")


def word_keys(text: str) -> list[str]:
    return [word_key(word) for word in WORD.findall(text)]


@lru_cache(2**16)
def is_ordinary(key: str) -> bool:
    return any(stem in _ordinary_words() for stem in _stems(key))


def _stems(key: str) -> Iterator[str]:
    yield key
    for ending, replacements in _ENDINGS.items():
        stem = key.removesuffix(ending)
        if stem != key and len(stem) >= _SHORTEST_STEM:
            yield from (stem + replacement for replacement in replacements)
            if stem[-1] == stem[-2]:
                yield stem[:-1]


@cache
def _ordinary_words() -> frozenset[str]:
    lines = Path(__file__).with_name("ordinary.txt").read_text(encoding="utf-8").splitlines()
    return FUNCTION_WORDS.union(
        word for line in lines if not line.startswith("#") for word in line.split()
    )
