"""Masks whatever may come from a row, in prompts and in what a proposer wrote.

A word stays only if it is known to be harmless, by the rules in docs/site.md. One scrubber serves a
whole site, so that a sentence is masked alike on every page that has it.
"""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import pairwise
from typing import NamedTuple, TypeVar

from loop.reports.verification import Mismatch, Verification
from site_builder.privacy import Privacy
from site_builder.privacy.rows import (
    FUNCTION_WORDS,
    MARK,
    RowIndex,
    Span,
    cased_words,
    hidden,
    is_ordinary,
    word_key,
    word_keys,
)

_QUOTED = re.compile(r"""["“]([^"“”\n]+)["”]|(?<!\w)['‘`]([^\n]+?)['’`](?!\w)""")
# A word, or a pair of words, in no more rows than this may single one of them out.
_FEW_ROWS = 3
Shown = TypeVar("Shown")


@dataclass(frozen=True)
class SourceText:
    """What one log or eval run tells the scrubber."""

    texts: Sequence[str] = ()
    ids: Sequence[str] = ()
    labels: Sequence[str] = ()
    start_prompt: str = ""
    is_start_tuned: bool = False
    """The run began with an earlier one's winner, which is not the user's own wording."""
    proposed: Sequence[str] = ()
    """A proposer wrote these prompts, rationales and summaries."""
    has_tuned_rows: bool = False
    """This is true if `texts` holds every row that the proposer read."""


class _Word(NamedTuple):
    span: Span
    key: str
    is_capitalized: bool
    """The word has a capital in mid-sentence."""


class Scrubber:
    """Masks every line by one rule, whoever wrote it and whatever it defines."""

    def __init__(self, sources: Sequence[SourceText]) -> None:
        self._rows = RowIndex(
            (text for source in sources for text in source.texts),
            (name for source in sources for name in source.ids),
        )
        self._labels = {tuple(word_keys(x)) for source in sources for x in source.labels}
        self._traced = {
            line
            for source in sources
            if source.has_tuned_rows
            for line in _lines([source.start_prompt, *source.proposed])
        }
        # One run's start prompt may be another's winner, and then it is not the user's wording.
        proposed = {x for s in sources for x in _lines(s.proposed) - _lines([s.start_prompt])}
        own = _lines(s.start_prompt for s in sources if not s.is_start_tuned) - proposed
        self._label_words = FUNCTION_WORDS.union(*self._labels)
        self._own_names = {word.key for line in own for word in _words(line) if _is_name(word)}
        plain = [_words(line) for line in own if not any(self._copies(line))]
        self._own_words = {word.key for line in plain for word in line if self._is_plain(word)}
        self._own_pairs = {
            (first.key, second.key)
            for line in plain
            for first, second in pairwise(line)
            if all(is_ordinary(word.key) and self._is_plain(word) for word in (first, second))
            or self._is_common_term(first, second)
        }
        self._masked_line = cache(self._mask_line)

    def prose(self, text: str) -> str:
        return "\n".join(map(self._masked_line, text.split("\n")))

    def row_words_in(self, masked: Iterable[str]) -> list[str]:
        """List the rows' words that masked text still holds, the rarest first."""
        rows_with = self._rows.rows_with_word
        keys = {key for line in _lines(masked) for key in word_keys(line.replace(MARK, " "))}
        harmless = self._label_words.union(filter(is_ordinary, self._own_words))
        return sorted(keys.intersection(rows_with) - harmless, key=lambda k: (rows_with[k], k))

    def _is_plain(self, word: _Word) -> bool:
        """Tell whether a word of the user's own prompt is vocabulary, and points to no row."""
        key, rows = word.key, self._rows
        if word.is_capitalized or key in self._own_names or rows.is_name(key):
            return False
        return is_ordinary(key) or not 0 < rows.rows_with_word[key] <= _FEW_ROWS

    def _is_common_term(self, first: _Word, second: _Word) -> bool:
        is_common = self._rows.rows_with_pair(first.key, second.key) > _FEW_ROWS
        return is_common and self._own_words.issuperset((first.key, second.key))

    def _copies(self, line: str) -> Iterator[Span]:
        """Yield the spans that quote a row: a passage, a code, a quotation or a short row."""
        rows = self._rows
        yield from (*rows.codes(line), *rows.passages(line))
        quoted = (match.span(match.lastindex or 0) for match in _QUOTED.finditer(line))
        for start, end in (*quoted, *rows.short_rows(line)):
            keys = word_keys(line[start:end])
            if len(keys) > 1 and tuple(keys) not in self._labels and rows.has_phrase(keys):
                yield start, end

    def _mask_line(self, line: str) -> str:
        rows, words = self._rows, _words(line)
        # Without the rows that its writer read, or in a transliteration, any word may be theirs.
        is_strict = line.strip() not in self._traced or rows.has_other_scripts
        identifying = {word for word in words if self._is_identifying(word, is_strict)}
        phrases = [pair for pair in pairwise(words) if self._is_phrase_of_a_row(line, *pair)]
        # What stands beside a name in the rows, such as a house number, goes with it.
        for pair in [*phrases, *reversed(phrases)]:
            if identifying.intersection(pair):
                identifying.update(pair)
        identifying.update(word for pair in phrases if self._singles_out(*pair) for word in pair)
        return hidden(line, [*self._copies(line), *(word.span for word in identifying)])

    def _is_identifying(self, word: _Word, is_strict: bool) -> bool:
        key, rows = word.key, self._rows
        if key in self._label_words or (key.isascii() and len(key) == 1):
            return False
        if key in self._own_names or rows.has_digits_of(key):
            return True
        if key in self._own_words or (key.isdigit() and len(key) <= 2):
            return False
        if not is_ordinary(key):
            return is_strict or rows.has_form_of(key)
        return rows.is_name(key) or (word.is_capitalized and is_strict)

    def _is_phrase_of_a_row(self, line: str, first: _Word, second: _Word) -> bool:
        keys = first.key, second.key
        is_joined = line[first.span[1] : second.span[0]] in ("", " ", "-")
        is_harmless = keys in self._own_pairs or self._label_words.intersection(keys)
        return is_joined and not is_harmless and self._rows.rows_with_pair(*keys) > 0

    def _singles_out(self, first: _Word, second: _Word) -> bool:
        is_rare = self._rows.rows_with_pair(first.key, second.key) <= _FEW_ROWS
        return is_rare or not (is_ordinary(first.key) or is_ordinary(second.key))


def _words(line: str) -> list[_Word]:
    return [_Word(word.span(), word_key(word[0]), is_name) for word, is_name in cased_words(line)]


def _is_name(word: _Word) -> bool:
    """Tell a name or a long number. A prompt may quote one from a row that no log here has."""
    if word.key.isdigit():
        return len(word.key) > 2
    return word.is_capitalized and not is_ordinary(word.key)


def _lines(texts: Iterable[str]) -> set[str]:
    return {line.strip() for text in texts for line in text.split("\n")}


class PageWords:
    """The filter through which every text that may hold a row reaches one page."""

    def __init__(self, privacy: Privacy, own: SourceText, scrubber: Callable[[], Scrubber]) -> None:
        """`scrubber` makes the site's scrubber, which is costly and needed only for masking."""
        self.privacy = privacy
        self._rows, self._scrubber = RowIndex(own.texts, own.ids), scrubber
        self._masked: set[str] = set()

    def if_public(self, value: Shown) -> Shown | None:
        """Pass rows, replies and notices, unless the page hides rows."""
        return None if self.privacy.hides_rows else value

    def note(self, text: str) -> str:
        """Filter a name, or the user's description of a run."""
        return self._rows.without_copies(text) if self.privacy.hides_rows else text

    def prose(self, text: str) -> str:
        """Filter a prompt, or what a proposer wrote. It is emptied if the page hides prompts."""
        if self.privacy.hides_prompts:
            return ""
        if self.privacy.hides_rows:
            text = self._scrubber().prose(text)
            self._masked.add(text)
        return text

    def verification(self, verification: Verification) -> Verification:
        """Reduce a mismatch to its place on a private page, since it may quote a row."""
        mismatch = verification.mismatch
        if not (mismatch and self.privacy.hides_rows):
            return verification
        field = mismatch.field.partition(".")[0]
        mismatch = Mismatch(mismatch.line, field, "it does not follow from the rest")
        return Verification(mismatch, verification.checked, verification.unchecked)

    def needs_review(self, name: str) -> list[str]:
        """List all the rows' words that the page's masked prose still holds."""
        words = self._scrubber().row_words_in(self._masked) if self._masked else []
        return [f"in {name}, words that rows hold too: {', '.join(words)}"] if words else []
