"""The words and short phrases of A that could describe a label."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence

from loop.models.local.embedders import FUNCTION_WORDS
from loop.words import WORD, is_unspaced, text_key

LONGEST_PHRASE_CHARS = 40
# A term of one row describes that row, not its label.
LEAST_ROWS = 2
# The label must hold this many times its fair share of a term's rows, or most of them.
LEAST_LIFT = 1.5
LEAST_SHARE = 0.6
MOST_TERMS = 100
_CHARS_READ = 2000
SHORT_TEXT_WORDS = 25

# A phrase of three words has one of these in its middle, as in "proof of identity".
_LINKS = frozenset({"and", "by", "for", "my", "of", "to"})
# A phrase that ends in one of these has been cut short.
_OPEN_ENDS = FUNCTION_WORDS | frozenset(
    """all can't didn't doesn't don't get hasn't haven't how isn't just last more most much new next
    no not other still very wasn't what when where why won't""".split()  # noqa: SIM905
)
# Amounts, times and fillers. They may go with a label's rows, but describe none.
_VAGUE_WORDS = frozenset(
    """one two three four five six seven eight nine ten eleven twelve twenty thirty forty fifty
    sixty hundred thousand percent several day days week weeks weekend month months year years
    today yesterday tomorrow monday tuesday wednesday thursday friday saturday sunday
    called group groups thing things way""".split()  # noqa: SIM905
)
_ADDRESS = re.compile(r"https?://\S+|www\.\S+|[\w.+-]{0,64}@[\w.-]+|&\w+;")
_CLAUSE_END = re.compile(r"[,;:!?()\[\]{}\"“”<>\n。，；：！？、।॥،؛؟]|\.(?:\s|$)|\s[-–—]+\s")


def typical_terms(
    texts: Sequence[str], labels: Sequence[Sequence[str]]
) -> dict[str, dict[str, int]]:
    """By label, the terms that most mark it, each with the number of its rows that hold it."""
    everywhere: Counter[str] = Counter()
    by_label: dict[str, Counter[str]] = defaultdict(Counter)
    for text, own in zip(texts, labels, strict=True):
        terms = _terms_in(text[:_CHARS_READ])
        everywhere.update(terms)
        for label in own:
            by_label[label].update(terms)
    sizes = Counter(label for own in labels for label in own)
    typical = {}
    for label, counts in by_label.items():
        least_share = min(LEAST_SHARE, LEAST_LIFT * sizes[label] / len(texts))
        shares = {term: n / everywhere[term] for term, n in counts.items() if n >= LEAST_ROWS}
        marking = [term for term, share in shares.items() if share >= least_share]
        marking.sort(key=lambda term: (-counts[term] * shares[term], term))
        typical[label] = {term: counts[term] for term in marking[:MOST_TERMS]}
    return typical


def _terms_in(text: str) -> set[str]:
    """None crosses a clause, splits a word, or holds a number or a name."""
    unfit, terms = _unfit_words(text), set()
    for clause in _CLAUSE_END.split(text_key(_ADDRESS.sub(",", text))):
        found = list(WORD.finditer(clause))
        for start, first in enumerate(found):
            if first[0] in FUNCTION_WORDS or clause.endswith("-", 0, first.start()):
                continue
            linked = found[start + 1 : start + 2] and found[start + 1][0] in _LINKS
            for last in found[start : start + (3 if linked or is_unspaced(first[0]) else 2)]:
                term = clause[first.start() : last.end()]
                if last[0] in unfit or re.search(r"\d", term) or len(term) > LONGEST_PHRASE_CHARS:
                    break
                is_whole = not clause.startswith(("-", "$", "."), last.end())
                if (
                    is_whole
                    and (last is first or last[0] not in _OPEN_ENDS)
                    and len(term.encode()) > 2
                ):
                    terms.add(term)
    return terms


def _unfit_words(text: str) -> frozenset[str]:
    every = WORD.findall(text)
    # A long text has many sentences, whose first words a name cannot be told from.
    return _names(every[1:] if len(every) <= SHORT_TEXT_WORDS else every) | _VAGUE_WORDS


def _names(words: list[str]) -> frozenset[str]:
    """Capitalized words, unless the text is a headline full of them."""
    capitalized = [word for word in words if word[0].isupper() and word[1:].islower()]
    if len(capitalized) > len(words) / 2:
        return frozenset()
    return frozenset(map(text_key, capitalized)) - FUNCTION_WORDS
