"""Indexes the words of private rows, so that they can be found in other text."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, cached_property, lru_cache
from pathlib import Path

import regex

from loop.runlog.prompts import SHORTEST_COPY
from loop.text import WORD, text_key

MARK = "[row text]"
Span = tuple[int, int]

# These join other words, so they say nothing about a row even when they stand beside its words.
_FUNCTION_WORDS = """
    a about after all also an and any are as at be because been before but by can could did do
    does each for from had has have he her here his how i if in into is it its me more most my
    never no not now of on one only or other our out over she should so some such than that the
    their them then there these they this those to two up us was we were what when where which
    while who why will with would yes you your
"""
FUNCTION_WORDS = frozenset(_FUNCTION_WORDS.split())
# The endings -er and -man are left out, as they turn ordinary words into surnames.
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
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w.-]*\w")
# This matches words that are joined as in a link, a host, a handle or an account number.
_COMPOUND = re.compile(r"\w+(?:[-./:@#+?=&%]+\w+)*")
_SENTENCE_BREAK = re.compile(r"[.!?:\n\"“]")
_BETWEEN_DIGITS = re.compile(r"(?<=\d)[ ,./()-]{1,2}(?=\d)")
_OTHER_SCRIPT = regex.compile(r"[\p{L}--\p{Latin}]{2}", regex.V1)
_SHORTEST_NUMBER, _SHORTEST_NAME_PART = 3, 4


@lru_cache(2**16)
def word_key(word: str) -> str:
    """Normalize a word, so that letter case, accents and a possessive ending make no difference."""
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


class RowIndex:
    """The rows' words, phrases and codes. Each index is built when it is first needed."""

    def __init__(self, texts: Iterable[str], ids: Iterable[str] = ()) -> None:
        self._texts, self._ids = set(texts), set(ids)

    def without_copies(self, text: str) -> str:
        """Mask passages and codes in a description, which shares single words only by chance."""
        return hidden(text, [*self.passages(text), *self.codes(text)])

    def passages(self, text: str) -> Iterator[Span]:
        """Yield each span in which the text has `SHORTEST_COPY` consecutive words of a row."""
        words = list(WORD.finditer(text))
        for at, run in enumerate(_run_hashes([word_key(x[0]) for x in words], SHORTEST_COPY)):
            if run in self._runs:
                yield words[at].start(), words[at + SHORTEST_COPY - 1].end()

    def short_rows(self, text: str) -> Iterator[Span]:
        """Yield each span that is a whole row, but too short to count as a passage."""
        words = list(WORD.finditer(text))
        keys = [word_key(word[0]) for word in words]
        for size in range(2, SHORTEST_COPY):
            for at, run in enumerate(_run_hashes(keys, size)):
                if run in self._short_rows:
                    yield words[at].start(), words[at + size - 1].end()

    def codes(self, text: str) -> Iterator[Span]:
        """Yield the spans of rows' ids, links and numbers, and of any e-mail address."""
        for pattern in (_COMPOUND, WORD):
            yield from (m.span() for m in pattern.finditer(text) if text_key(m[0]) in self._codes)
        yield from (match.span() for match in _EMAIL.finditer(text))

    def has_phrase(self, keys: Sequence[str]) -> bool:
        return f" {' '.join(keys)} " in self._corpus

    def has_digits_of(self, key: str) -> bool:
        """Tell whether a row has this word's digits, however spaced, also within a longer code."""
        runs = re.findall(rf"\d{{{_SHORTEST_NUMBER},}}", key)
        return any(run in self._digits for run in runs)

    def has_form_of(self, key: str) -> bool:
        """Tell whether a row has this word, a longer one holding it, or a name that starts it."""
        if key in self.rows_with_word:
            return True
        if len(key) >= _SHORTEST_NAME_PART and key in self._unusual_words:
            return True
        starts = (key[:end] for end in range(_SHORTEST_NAME_PART, min(len(key), 40)))
        return any(start in self.rows_with_word and not is_ordinary(start) for start in starts)

    def rows_with_pair(self, first: str, second: str) -> int:
        return self._pairs[hash((first, second))]

    def is_name(self, key: str) -> bool:
        """Tell whether the rows capitalize this word in mid-sentence at least as often as not."""
        as_name, in_lower_case = self._cases
        return as_name[key] > 0 and as_name[key] >= in_lower_case[key]

    @cached_property
    def rows_with_word(self) -> Counter[str]:
        return Counter(key for keys in self._keys for key in set(keys))

    @cached_property
    def has_other_scripts(self) -> bool:
        return any(not text.isascii() and _OTHER_SCRIPT.search(text) for text in self._texts)

    @cached_property
    def _keys(self) -> list[list[str]]:
        return [word_keys(text) for text in self._texts]

    @cached_property
    def _runs(self) -> set[int]:
        return {run for keys in self._keys for run in _run_hashes(keys, SHORTEST_COPY)}

    @cached_property
    def _short_rows(self) -> set[int]:
        return {hash(tuple(keys)) for keys in self._keys if len(keys) < SHORTEST_COPY}

    @cached_property
    def _pairs(self) -> Counter[int]:
        return Counter(pair for keys in self._keys for pair in set(_run_hashes(keys, 2)))

    @cached_property
    def _corpus(self) -> str:
        return "\n".join(f" {' '.join(keys)} " for keys in self._keys)

    @cached_property
    def _unusual_words(self) -> str:
        return " ".join(key for key in self.rows_with_word if not is_ordinary(key))

    @cached_property
    def _digits(self) -> str:
        joined = _BETWEEN_DIGITS.sub(
            "", text_key(" | ".join([*self._texts, *self._identifying_ids]))
        )
        return " ".join(re.findall(r"\d+", joined))

    @cached_property
    def _identifying_ids(self) -> list[str]:
        """List the ids that could identify a row. One such as 7 is also a count, and cannot."""
        return [x for x in self._ids if len(x) > (_SHORTEST_NUMBER if x.isdigit() else 1)]

    @cached_property
    def _codes(self) -> set[str]:
        compounds = {compound for text in self._texts for compound in _COMPOUND.findall(text)}
        return set(map(text_key, [*self._identifying_ids, *filter(_is_code, compounds)]))

    @cached_property
    def _cases(self) -> tuple[Counter[str], Counter[str]]:
        as_name: Counter[str] = Counter()
        in_lower_case: Counter[str] = Counter()
        for text in self._texts:
            for word, is_name in cased_words(text):
                if is_name or word[0].islower():
                    (as_name if is_name else in_lower_case)[word_key(word[0])] += 1
        return as_name, in_lower_case


def cased_words(text: str) -> Iterator[tuple[regex.Match[str], bool]]:
    """Yield each word, and whether it has a capital that no start of a sentence explains."""
    end = None
    for word in WORD.finditer(text):
        is_titled = word[0].istitle()
        yield word, is_titled and bool(end) and not _SENTENCE_BREAK.search(text[end : word.start()])
        end = word.end()


def hidden(text: str, spans: Iterable[Span]) -> str:
    """Replace these spans with a mark. Neighbouring spans share one."""
    parts: list[str] = []
    done = 0
    for start, end in sorted(spans):
        between = text[done:start]
        if not parts or between.strip(" -"):
            parts += [between, MARK]
        done = max(done, end)
    return "".join([*parts, text[done:]])


def _is_code(text: str) -> bool:
    has_digit = any(character.isdigit() for character in text)
    is_address = bool(re.search(r"\w\w[.@_]\w\w|://", text))
    return is_address or (has_digit and len(text) >= _SHORTEST_NUMBER)


def _run_hashes(keys: Sequence[str], size: int) -> Iterable[int]:
    return map(hash, zip(*(keys[skip:] for skip in range(size)), strict=False))
