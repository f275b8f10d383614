"""The phrases of a text that would read well in a label's definition."""

import re

from loop.models.local.embedders import FUNCTION_WORDS
from loop.rules.copies import SHORTEST_COPY
from loop.words import WORD, text_key

LONGEST_PHRASE = SHORTEST_COPY - 1
LONGEST_PHRASE_CHARS = 60
# A text up to this long has too few words to be choosy with.
SHORT_TEXT_WORDS = 25

# Function words that may stand inside a phrase of a long text.
_LINKS = frozenset({"and", "by", "for", "of", "to"})
_NUMBER_WORDS = frozenset(
    """two three four five six seven eight nine ten eleven twelve twenty thirty forty fifty sixty
    hundred thousand""".split()  # noqa: SIM905
)
_CLAUSE_END = re.compile(r"[,;:!?()\[\]{}\"“”<>\n。，；：！？、]|\.(?:\s|$)|\s[-–—]+\s")


def phrases_in(text: str) -> dict[str, list[str]]:
    """Phrase -> its content words. None crosses a clause, or holds a number or a name."""
    unfit, phrases = _unfit_words(text), {}
    for clause in _CLAUSE_END.split(text_key(text)):
        found = list(WORD.finditer(clause))
        for start in range(len(found)):
            for end in range(start + 1, min(len(found), start + LONGEST_PHRASE) + 1):
                parts = [match[0] for match in found[start:end]]
                left, right = found[start].start(), found[end - 1].end()
                phrase = clause[left:right]
                if (
                    parts[-1] in unfit
                    or re.search(r"\d", phrase)
                    or len(phrase) > LONGEST_PHRASE_CHARS
                ):
                    break
                half_a_word = clause.endswith("-", 0, left) or clause.startswith(
                    ("-", "$", "."), right
                )
                if FUNCTION_WORDS.isdisjoint((parts[0], parts[-1])) and not half_a_word:
                    phrases[phrase] = [word for word in parts if word not in FUNCTION_WORDS]
    return phrases


def _unfit_words(text: str) -> frozenset[str]:
    every = WORD.findall(text)
    if len(every) <= SHORT_TEXT_WORDS:
        return _names(every[1:])
    return _names(every) | _NUMBER_WORDS | (FUNCTION_WORDS - _LINKS)


def _names(words: list[str]) -> frozenset[str]:
    """Capitalized words, unless the text is a headline full of them."""
    capitalized = [word for word in words if word[0].isupper() and word[1:].islower()]
    if len(capitalized) > len(words) / 2:
        return frozenset()
    return frozenset(map(text_key, capitalized)) - FUNCTION_WORDS
