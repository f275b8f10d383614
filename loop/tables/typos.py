"""Finds short texts that are copies of each other with a few typing errors.

In a short text, one word can be the whole meaning. So two texts that are a few letters apart are
copies only if the words that differ look like slips, and not like a template's blank filled in.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain, pairwise

import numpy as np

from loop.text import is_unspaced

Tokens = tuple[str, ...]
# How alike two texts are, and their indexes.
Link = tuple[float, int, int]

# A longer text shares enough of its shingles with a mistyped copy.
MOST_TOKENS = 30
_FEWEST_LETTERS = 10
# Two copies with three slips each are six edits apart. A script without spaces says more a letter.
_MOST_EDITS, _LETTERS_PER_EDIT, _UNSPACED_PER_EDIT = 6, 4, 6
# A word that more texts have is no slip.
_MOST_SLIP_USES = 3
_FEWEST_IN_A_SERIES, _SHARED_LETTERS = 5, 3
_GRAM_BYTES, _NEIGHBOURS = 5, 8
_LETTER_BINS = 32
_INDEX_BITS = np.uint64(24)


def mistyped(texts: Sequence[Tokens], boilerplate: int) -> Iterator[Link]:
    """Link the texts that differ only in slips. Wording that over `boilerplate` share is a form."""
    vocabulary = _Vocabulary(texts, boilerplate)
    places = {tokens: at for at, tokens in enumerate(texts) if is_short(tokens)}
    yield from _one_slip(places, vocabulary.uses)
    short = sorted(places, key=lambda tokens: len("".join(tokens)))
    for one, other in _candidate_pairs(["".join(tokens) for tokens in short], boilerplate):
        if vocabulary.differ_by_slips(short[one], short[other]):
            yield 0.7, places[short[one]], places[short[other]]


def is_short(tokens: Tokens) -> bool:
    """Return whether a text is compared by its spelling. The very shortest are not."""
    return 1 < len(tokens) <= MOST_TOKENS and len("".join(tokens)) >= _FEWEST_LETTERS


def serial_words(texts: Collection[Tokens], uses: Counter[str]) -> set[str]:
    """Return the rare words that are serial codes, such as aab, aac and aad.

    Several of them have one length, follow the same word, and begin or end alike.
    """
    series = defaultdict(list)
    for tokens in filter(is_short, texts):
        for before, word in pairwise(("", *tokens)):
            shared = min(_SHARED_LETTERS, len(word) - 1)
            for key in (word[:shared], "_" + word[len(word) - shared :]):
                series[before, key].append(word)
    found = set()
    for words in series.values():
        # Beside a common word, they would be that word's slips.
        if (
            len(words) >= _FEWEST_IN_A_SERIES
            and max(map(uses.__getitem__, words)) <= _MOST_SLIP_USES
        ):
            lengths = Counter(map(len, set(words)))
            found |= {word for word in words if lengths[len(word)] >= _FEWEST_IN_A_SERIES}
    return found


class _Vocabulary:
    """The words of all the texts, which tell a slip from a word that was meant."""

    def __init__(self, texts: Sequence[Tokens], boilerplate: int) -> None:
        self._texts, self._boilerplate = texts, boilerplate
        self._templates: dict[frozenset[str], bool] = {}
        self.uses = Counter(chain.from_iterable(map(set, texts)))

    def differ_by_slips(self, one: Tokens, other: Tokens) -> bool:
        ours, theirs = set(one) - set(other), set(other) - set(one)
        differing, changed = ours | theirs, max(len(ours), len(theirs))
        if not (differing and all(word[0].isalpha() for word in differing)):
            return False
        if any(map(str.isdigit, "".join(differing))) or not differing.isdisjoint(self._serial):
            return False
        uses = sorted(self.uses[word] for word in differing)
        is_spaced = not any(map(is_unspaced, differing))
        if is_spaced and 2 * sum(n <= _MOST_SLIP_USES for n in uses) < changed:
            return False
        has_usual_spelling = is_spaced and uses[-1] > _MOST_SLIP_USES * uses[0]
        if not has_usual_spelling and self._is_template(frozenset(one).intersection(other)):
            return False
        # A long word may have two slips, unless those are a prefix such as "un".
        has_prefix = any(x.endswith(y) or y.endswith(x) for x in ours for y in theirs)
        long_words = max(sum(len(word) >= 5 for word in own) for own in (ours, theirs))
        edits = changed + (0 if has_prefix and changed == 1 else long_words)
        letters = "".join(one), "".join(other)
        room = max(map(len, letters)) // (_LETTERS_PER_EDIT if is_spaced else _UNSPACED_PER_EDIT)
        return _within_edits(*letters, min(edits, room, _MOST_EDITS))

    def _is_template(self, words: frozenset[str]) -> bool:
        if words not in self._templates:
            holders = sorted((self._holders[word] for word in words), key=len) or [set()]
            self._templates[words] = len(set.intersection(*holders)) > self._boilerplate
        return self._templates[words]

    @cached_property
    def _serial(self) -> set[str]:
        return serial_words(self._texts, self.uses)

    @cached_property
    def _holders(self) -> dict[str, set[int]]:
        holders = defaultdict(set)
        for at, tokens in enumerate(self._texts):
            for word in tokens if len(tokens) <= MOST_TOKENS else ():
                holders[word].add(at)
        return holders


def _one_slip(places: Mapping[Tokens, int], uses: Counter[str]) -> Iterator[Link]:
    """Link texts by a rare word in place of a commoner one like it, even if all else is common."""
    common = defaultdict(list)
    for word in set(chain.from_iterable(places)):
        for spelling in _spellings(word) if uses[word] > 1 else ():
            common[spelling].append(word)
    for tokens in (tokens for tokens in places if len(tokens) > 3):
        for at, word in enumerate(tokens):
            spellings = _spellings(word) if uses[word] <= _MOST_SLIP_USES else ()
            for meant in {each for spelling in spellings for each in common.get(spelling, ())}:
                other = places.get((*tokens[:at], meant, *tokens[at + 1 :]))
                if other is not None and uses[meant] > uses[word]:
                    yield 1 - 1 / len(tokens), places[tokens], other


def _spellings(word: str) -> set[str]:
    """Return keys that two words share if a letter is added, changed or swapped."""
    if not (4 <= len(word) < 20 and word.isalpha()):
        return set()
    return {word, *(word[:at] + word[at + 1 :] for at in range(len(word)))}


def _candidate_pairs(texts: Sequence[str], boilerplate: int) -> list[tuple[int, int]]:
    """Return pairs that share a rare run of letters, and have nearly the same letters in all.

    The texts are in order of length, so the nearest holders of a run are the likeliest copies.
    """
    if len(texts) < 2:
        return []
    grams, owners = _grams(texts)
    _, holders = np.unique(grams, return_counts=True)
    is_rare = np.repeat((holders > 1) & (holders <= 2 * boilerplate), holders)
    grams, owners = grams[is_rare], owners[is_rare]
    lengths = np.array([*map(len, texts)])
    letters = np.frombuffer("".join(texts).encode("utf-32-le", "replace"), np.uint32)
    cells = np.repeat(np.arange(len(texts)) * _LETTER_BINS, lengths) + letters % _LETTER_BINS
    bins = np.bincount(cells, minlength=len(texts) * _LETTER_BINS).astype(np.int8)
    bins = bins.reshape(len(texts), _LETTER_BINS)
    pairs: set[tuple[int, int]] = set()
    for step in range(1, _NEIGHBOURS + 1):
        one, other = owners[:-step], owners[step:]
        is_near = (grams[:-step] == grams[step:]) & (lengths[other] - lengths[one] <= _MOST_EDITS)
        one, other = one[is_near], other[is_near]
        is_alike = np.abs(bins[one] - bins[other]).sum(axis=1) <= 2 * _MOST_EDITS - 2
        pairs.update(zip(one[is_alike].tolist(), other[is_alike].tolist(), strict=True))
    return sorted(pairs)


def _grams(texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Return a hash of each text's distinct runs of bytes, in order, and the index of that text."""
    encoded = [text.encode(errors="replace") for text in texts]
    data = np.frombuffer(b"".join(encoded), np.uint8).astype(np.uint64)
    owners = np.repeat(np.arange(len(texts), dtype=np.uint64), [*map(len, encoded)])
    starts = len(data) - _GRAM_BYTES + 1
    hashes = np.zeros(starts, np.uint64)
    for offset in range(_GRAM_BYTES):
        hashes = hashes * np.uint64(131) + data[offset : offset + starts]
    is_inside = owners[:starts] == owners[-starts:]
    keys = np.sort((hashes << _INDEX_BITS | owners[:starts])[is_inside])
    keys = keys[np.append(True, keys[1:] != keys[:-1])]
    grams = keys >> _INDEX_BITS
    return grams, (keys - (grams << _INDEX_BITS)).astype(np.int64)


def _within_edits(one: str, other: str, most: int) -> bool:
    """Return whether so many letters added, dropped, changed or swapped make one into the other."""
    if one == other:
        return True
    if most == 0 or abs(len(one) - len(other)) > most:
        return False
    pairs = enumerate(zip(one, other, strict=False))
    start = next((at for at, (x, y) in pairs if x != y), min(len(one), len(other)))
    one, other = one[start:], other[start:]
    skips = [(1, 1), (1, 0), (0, 1), *([(2, 2)] if one[:2] == other[:2][::-1] else [])]
    return any(_within_edits(one[ours:], other[theirs:], most - 1) for ours, theirs in skips)
