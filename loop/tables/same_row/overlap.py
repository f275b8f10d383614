"""Pairs of texts that share most of their wording, in time near-linear in the number of texts.

Texts are compared by their shingles, the runs of three words. A shingle that many texts have is
boilerplate, and counts neither for nor against a pair.
"""

import zlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import chain

import numpy as np

from loop.tables.same_row.normalize import Tokens
from loop.words import is_unspaced, pieces_per_word

# In a text of under twelve words, one word can be the whole meaning. So all of it must be shared,
# and it must have eight.
_LEAST_WHOLE, _LEAST_EDITED = 6, 10
_LEAST_SHARE = 2 / 3
# So few texts may share any wording and be copies. More than that are copies only if they add no
# more than one word each would: otherwise they share a footer, or a passage.
FEW_TEXTS, _MOST_ADDED = 8, 3
_MOST_TOKENS = 2000
_PROBES = 12

# How alike two texts are, and their places.
Link = tuple[float, int, int]


def overlapping(texts: Sequence[Tokens], boilerplate: int) -> Iterator[Link]:
    """A shingle that more than `boilerplate` texts have is passed over."""
    unique, shared = _shingles(texts, boilerplate)
    holders = defaultdict(list)
    for at, shingles in enumerate(shared):
        for shingle in shingles:
            holders[shingle].append(at)
    for at, shingles in enumerate(shared):
        if unique[at] > _MOST_ADDED:
            shingles = [shingle for shingle in shingles if len(holders[shingle]) <= FEW_TEXTS]
        if len(shingles) < _LEAST_WHOLE:
            continue
        size, scale = unique[at] + len(shingles), _scale(texts[at])
        if not _is_enough(len(shingles), size, scale):
            continue
        # They are in the order of their hashes, so the first few are a random sample.
        probes, own = shingles[:_PROBES], set(shingles)
        hits = Counter(chain.from_iterable(holders[shingle] for shingle in probes))
        for other, count in hits.items():
            if other != at and count > len(probes) / 4:
                common = len(own.intersection(shared[other]))
                if _is_enough(common, size, scale):
                    yield common / size, at, other


def _is_enough(common: int, size: int, scale: int) -> bool:
    if size < _LEAST_EDITED * scale:
        return common == size >= _LEAST_WHOLE * scale
    return common / size >= _LEAST_SHARE


def _scale(tokens: Tokens) -> int:
    """A script without spaces takes several tokens to make a word."""
    sample = list(tokens[:50])
    if "".join(sample).isascii() or sum(map(is_unspaced, sample)) <= len(sample) / 2:
        return 1
    return max(2, pieces_per_word(sample))


def _shingles(texts: Sequence[Tokens], boilerplate: int) -> tuple[list[int], list[list[int]]]:
    """For each text, how many shingles are its alone, and the others that are not boilerplate."""
    code = cache(lambda token: zlib.crc32(token.encode(errors="replace")))
    hashed = []
    for tokens in texts:
        if len(tokens) > _MOST_TOKENS:
            tokens = tokens[: _MOST_TOKENS // 2] + tokens[-_MOST_TOKENS // 2 :]
        codes = [*map(code, tokens)]
        # Unlike that of a string, the hash of some integers is the same in every process.
        shingles = set(map(hash, zip(codes, codes[1:], codes[2:], strict=False)))
        hashed.append(np.array(sorted(shingles), np.int64))
    if not hashed:
        return [], []
    every = np.concatenate(hashed)
    owners = np.repeat(np.arange(len(texts)), [*map(len, hashed)])
    _, places, counts = np.unique(every, return_inverse=True, return_counts=True)
    holders = counts[places]
    is_shared = (holders > 1) & (holders <= boilerplate)
    unique = np.bincount(owners[holders == 1], minlength=len(texts))
    ends = np.cumsum(np.bincount(owners[is_shared], minlength=len(texts))).tolist()
    kept = places[is_shared].tolist()
    return unique.tolist(), [kept[start:end] for start, end in zip([0, *ends], ends, strict=False)]
