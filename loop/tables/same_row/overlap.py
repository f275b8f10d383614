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
_MOST_TOKENS = 2000
_PROBES = 12
_MOST_CANDIDATES = 8


def overlapping(texts: Sequence[Tokens], boilerplate: int) -> Iterator[tuple[float, int, int]]:
    """The share of a text that is in another, and the two. `boilerplate` is a number of texts."""
    sizes, shared = _shared_shingles(texts, boilerplate)
    holders = defaultdict(list)
    for at, shingles in enumerate(shared):
        for shingle in shingles:
            holders[shingle].append(at)
    for at, shingles in enumerate(shared):
        if len(shingles) < _LEAST_WHOLE:
            continue
        scale = _scale(texts[at])
        if not _is_enough(len(shingles), sizes[at], scale):
            continue
        # They are in the order of their hashes, so the first few are a random sample.
        hits = Counter(chain.from_iterable(holders[shingle] for shingle in shingles[:_PROBES]))
        del hits[at]
        own = set(shingles)
        for other, _ in hits.most_common(_MOST_CANDIDATES):
            common = len(own.intersection(shared[other]))
            if _is_enough(common, sizes[at], scale):
                yield common / sizes[at], at, other


def _is_enough(common: int, size: int, scale: int) -> bool:
    if size < _LEAST_EDITED * scale:
        return common == size >= _LEAST_WHOLE * scale
    return common / size >= _LEAST_SHARE


def _scale(tokens: Tokens) -> int:
    """A script without spaces takes several tokens to make a word."""
    sample = list(tokens[:50])
    if sum(map(is_unspaced, sample)) <= len(sample) / 2:
        return 1
    return max(2, pieces_per_word(sample))


def _shared_shingles(
    texts: Sequence[Tokens], boilerplate: int
) -> tuple[list[int], list[list[int]]]:
    """For each text, how many shingles are not boilerplate, and those that another text has too."""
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
    is_own = counts[places] <= boilerplate
    is_shared = is_own & (counts[places] > 1)
    sizes = np.bincount(owners[is_own], minlength=len(texts))
    ends = np.cumsum(np.bincount(owners[is_shared], minlength=len(texts))).tolist()
    kept = places[is_shared].tolist()
    return sizes.tolist(), [kept[start:end] for start, end in zip([0, *ends], ends, strict=False)]
