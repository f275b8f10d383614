"""Takes rows' words out of text that may quote them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from itertools import pairwise

from loop.rules.copies import SHORTEST_COPY
from loop.words import WORD, text_key

MARK = "[row text]"
Span = tuple[int, int]

_QUOTED = re.compile(r"""["“]([^"“”\n]+)["”]|(?<!\w)['‘`]([^\n]+?)['’`](?!\w)""")
_EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]+@[\w.-]*\w")
# Words joined as in a link, a host, a handle or an account number.
_COMPOUND = re.compile(r"\w+(?:[-./:@#+?=&%]+\w+)*")
_SENTENCE_BREAK = re.compile(r"[.!?\n\"“]")
# A word or a pair in no more rows than this may single one of them out.
_FEW_ROWS = 3
_SHORTEST_NUMBER = 3
_EVERYDAY_WORDS = """
    a about after all also an and any are as at be because been before but by can could did do
    does each for from had has have he her here his how i if in into is it its me more most my
    never no not now of on one only or other our out over she should so some such than that the
    their them then there these they this those to two up us was we were what when where which
    while who why will with would yes you your
"""


class Scrubber:
    """Knows the rows' passages, names, codes and rare phrases. docs/site.md lists the rules."""

    def __init__(
        self,
        texts: Iterable[str],
        ids: Iterable[str] = (),
        labels: Iterable[str] = (),
        own_wording: str = "",
    ) -> None:
        """`own_wording` is text that the user wrote, whose ordinary words give nothing away."""
        self._labels = {tuple(_keys(label)) for label in labels}
        self._harmless = set(_EVERYDAY_WORDS.split()).union(*self._labels)
        self._own_words = {_key(w[0]) for w, is_name in _words(own_wording) if not is_name}
        self._own_pairs = set(pairwise(_keys(own_wording)))
        self._runs: dict[int, set[int]] = {}
        self._rows_with_word: Counter[str] = Counter()
        self._rows_with_pair: Counter[int] = Counter()
        self._times_as_name: Counter[str] = Counter()
        self._times_in_lower_case: Counter[str] = Counter()
        self._whole_rows: set[str] = set()
        self._codes = {text_key(name) for name in ids if _is_distinctive(name)}
        self._corpus = "\n".join(f" {' '.join(self._learn(text))} " for text in set(texts))
        self._is_quotation = lru_cache(None)(self._is_in_a_row)
        self._left_in: set[str] = set()

    def prose(self, text: str) -> str:
        """For what a proposer wrote after reading rows, and for prompts."""
        spans = [*self._copies(text), *self._quotations(text), *self._telling_words(text)]
        scrubbed = _hidden(text, spans)
        self._left_in.update(_keys(scrubbed.replace(MARK, " ")))
        return scrubbed

    def note(self, text: str) -> str:
        """For a description of the run, which shares single words with rows only by chance."""
        return _hidden(text, self._copies(text))

    def words_left_in(self) -> list[str]:
        """The rows' words that scrubbed prose still holds, the rarest first."""
        shared = self._left_in.intersection(self._rows_with_word) - self._harmless
        return sorted(shared - self._own_words, key=lambda word: (self._rows_with_word[word], word))

    def _learn(self, text: str) -> list[str]:
        keys = []
        for word, is_name in _words(text):
            keys.append(key := _key(word[0]))
            if is_name:
                self._times_as_name[key] += 1
            elif word[0] == word[0].lower():
                self._times_in_lower_case[key] += 1
        self._rows_with_word.update(set(keys))
        self._rows_with_pair.update(set(_run_hashes(keys, 2)))
        self._codes.update(text_key(code) for code in _COMPOUND.findall(text) if _is_code(code))
        if len(keys) == 1:
            self._whole_rows.update(keys)
        elif keys and tuple(keys) not in self._labels:
            size = min(len(keys), SHORTEST_COPY)
            self._runs.setdefault(size, set()).update(_run_hashes(keys, size))
        return keys

    def _copies(self, text: str) -> Iterator[Span]:
        words = list(WORD.finditer(text))
        keys = [_key(word[0]) for word in words]
        for size, known in self._runs.items():
            for at, run in enumerate(_run_hashes(keys, size)):
                if run in known:
                    yield words[at].start(), words[at + size - 1].end()
        for pattern in (_COMPOUND, WORD):
            yield from (m.span() for m in pattern.finditer(text) if text_key(m[0]) in self._codes)
        yield from (match.span() for match in _EMAIL.finditer(text))

    def _quotations(self, text: str) -> Iterator[Span]:
        spans = (match.span(match.lastindex or 0) for match in _QUOTED.finditer(text))
        return (span for span in spans if self._is_quotation(text[slice(*span)]))

    def _is_in_a_row(self, text: str) -> bool:
        keys = _keys(text)
        is_phrase = len(keys) > 1 and tuple(keys) not in self._labels
        return is_phrase and f" {' '.join(keys)} " in self._corpus

    def _telling_words(self, text: str) -> Iterator[Span]:
        words = list(_words(text))
        yield from (word.span() for word, is_name in words if self._is_telling(word[0], is_name))
        for (first, _), (second, _) in pairwise(words):
            is_one_phrase = text[first.end() : second.start()] in ("", " ", "-")
            if is_one_phrase and self._is_rare_pair(_key(first[0]), _key(second[0])):
                yield first.start(), second.end()

    def _is_telling(self, word: str, is_written_as_name: bool) -> bool:
        key = _key(word)
        rows = self._rows_with_word[key]
        if not rows or len(key) < 2 or key in self._harmless:
            return False
        as_name, in_lower_case = self._times_as_name[key], self._times_in_lower_case[key]
        has_capital = word != word.lower()
        if is_written_as_name or (as_name and (has_capital or as_name >= in_lower_case)):
            return True
        is_suspect = key in self._whole_rows or (not in_lower_case and rows <= _FEW_ROWS)
        return is_suspect and key not in self._own_words

    def _is_rare_pair(self, *pair: str) -> bool:
        if pair in self._own_pairs or self._harmless.intersection(pair):
            return False
        return 0 < self._rows_with_pair[hash(pair)] <= _FEW_ROWS


def _words(text: str) -> Iterator[tuple[re.Match[str], bool]]:
    """Each word, and whether it has a capital that the start of a sentence does not explain."""
    end = None
    for word in WORD.finditer(text):
        opens_sentence = end is None or _SENTENCE_BREAK.search(text, end, word.start())
        yield word, word[0][0].isupper() and not opens_sentence
        end = word.end()


def _is_code(text: str) -> bool:
    has_digit = any(character.isdigit() for character in text)
    is_address = bool(re.search(r"\w\w[.@_]\w\w|://", text))
    return is_address or (has_digit and len(text) >= _SHORTEST_NUMBER)


def _is_distinctive(row_id: str) -> bool:
    """An id such as 7 is also a count, and means nothing outside the table."""
    return len(row_id) > (_SHORTEST_NUMBER if row_id.isdigit() else 1)


def _hidden(text: str, spans: Iterable[Span]) -> str:
    parts: list[str] = []
    done = 0
    for start, end in sorted(spans):
        between = text[done:start]
        if not parts or between.strip(" -"):
            parts += [between, MARK]
        done = max(done, end)
    return "".join([*parts, text[done:]])


@lru_cache(2**16)
def _key(word: str) -> str:
    return text_key(word).replace("’", "'").removesuffix("'s")


def _keys(text: str) -> list[str]:
    return [_key(word) for word in WORD.findall(text)]


def _run_hashes(keys: Sequence[str], size: int) -> Iterable[int]:
    return map(hash, zip(*(keys[skip:] for skip in range(size)), strict=False))
