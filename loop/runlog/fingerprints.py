"""Recognizes rows and their near-duplicates without keeping their text.

A log says which rows its prompts were tuned on elsewhere, and those may be another task's private
rows. So it holds only hashes, which follow the rules of `loop.tables.duplicates`. Whoever can guess
a text can confirm the guess, but the hashes are too few and too short to spell one out.
"""

import hashlib
import zlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache, lru_cache
from itertools import chain, pairwise
from typing import NamedTuple

import numpy as np

from loop.runlog.setup import Fingerprint, TextFingerprint, TunedOn
from loop.tables import duplicates
from loop.tables.duplicates import COPIES, FEW_TEXTS, AnyRow, group_names, normalize
from loop.tables.typos import Tokens, is_short, serial_words
from loop.text import text_key

# A fingerprint keeps half of a text's shingles, within these limits, and 16 bits of each.
_FEWEST_SHINGLES, _MOST_SHINGLES = 6, 32
_SHARED_SHINGLES, _FEWEST_SHARED = 0.65, 4
# Each pair of letters flips one bit of a sketch, so a typing error flips about four.
_SKETCH_BITS, _MOST_FLIPPED, _MOST_LETTERS_APART = 128, 14, 4
# With two wordings this near, a text is a template filled in, and no copy of either.
_LEAST_RUNNER_UP = 10


class _Text(NamedTuple):
    """What is hashed of one text."""

    literal: str
    core: str
    tokens: Tokens
    ends: list[str]
    messages: list[str]
    shingles: list[int]
    """The hashes of its shingles that are not boilerplate, in order."""
    is_sketched: bool
    """It is compared by its spelling, since it is short and has no serial code."""


def fingerprints(rows: Sequence[AnyRow]) -> list[Fingerprint]:
    """Return a fingerprint of each row. What is boilerplate is judged among these rows."""
    columns = [_columns(row) for row in rows]
    texts = _hashed_texts(chain.from_iterable(columns))
    literal, loose = (
        [tuple(sorted((getattr(texts[text], kind),) for text in row)) for row in columns]
        for kind in ("literal", "core")
    )
    forms = duplicates.forms_among(literal, loose)
    holders = Counter(part for text in texts.values() for part in {*text.ends, *text.messages})
    found = []
    for row, own, key in zip(rows, columns, loose, strict=True):
        copies = [name for name in group_names(row.group) if name.startswith(COPIES)]
        found.append(
            Fingerprint(
                exact=exact_hash(row.text),
                wording=_hash(repr(copies or key)),
                groups=group_hashes(row),
                texts=[
                    TextFingerprint(whole=texts[text].literal)
                    if key in forms
                    else _fingerprint(texts[text], holders)
                    for text in own
                ],
            )
        )
    return found


def without_texts(tuned_on: TunedOn, held_out: Sequence[AnyRow] = ()) -> TunedOn:
    """Replace any rows, such as those that format 3 kept, with their fingerprints.

    A fingerprint errs on the side of finding a copy, so it is told of the rows that are `held_out`.
    """
    new = fingerprints(tuned_on.rows)
    for row, found in zip(held_out, _alike(held_out, new), strict=True):
        for at in found:
            new[at].unlike.append(exact_hash(row.text))
    known = [*tuned_on.fingerprints, *new]
    distinct = {(each.exact, *each.groups): each for each in known}
    return tuned_on.model_copy(update={"fingerprints": [*distinct.values()], "rows": []})


def exact_hash(text: str) -> str:
    return _hash(text_key(text))


def group_hashes(row: AnyRow) -> list[str]:
    """Return a hash of each of a row's own groups. Copies of a text are not such a group."""
    return sorted({_hash(name) for name in group_names(row.group) if not name.startswith(COPIES)})


def recognized(rows: Sequence[AnyRow], known: Sequence[Fingerprint]) -> list[bool]:
    """Return whether each row has the text of a known row, or nearly, or else its group."""
    if not known:
        return [False] * len(rows)
    exact, groups = {x.exact for x in known}, {name for x in known for name in x.groups}
    return [
        (own := exact_hash(row.text)) in exact
        or not groups.isdisjoint(group_hashes(row))
        or any(own not in known[at].unlike for at in found)
        for row, found in zip(rows, _alike(rows, known), strict=True)
    ]


def _alike(rows: Sequence[AnyRow], known: Sequence[Fingerprint]) -> Iterator[list[int]]:
    """Yield for each row the known rows that are like it in every column."""
    # Rows that are laid out differently are compared by their whole texts.
    widths = {len(each.texts) for each in known}
    columns = [own if len(own := _columns(row)) in widths else (row.text,) for row in rows]
    texts = _hashed_texts(chain.from_iterable(columns))
    by_text = _Index(known).find(texts) if texts else {}
    for own in columns:
        found = set.intersection(*sorted((by_text[text] for text in own), key=len))
        yield [at for at in found if len(known[at].texts) == len(own)]


class _Index:
    """Finds the known rows that have a text like a given one in any of their columns."""

    def __init__(self, known: Sequence[Fingerprint]) -> None:
        self._rows: dict[str, set[int]] = defaultdict(set)
        self._texts: dict[str, TextFingerprint] = {}
        wordings: dict[str, str] = {}
        for at, row in enumerate(known):
            for text in row.texts:
                self._rows[text.whole].add(at)
                self._texts.setdefault(text.whole, text)
                wordings.setdefault(text.whole, row.wording)
        self._with_part: dict[str, list[str]] = defaultdict(list)
        self._with_shingle: dict[int, list[str]] = defaultdict(list)
        for whole, text in self._texts.items():
            for part in text.parts:
                self._with_part[part].append(whole)
            for shingle in text.shingles:
                self._with_shingle[shingle].append(whole)
        short = sorted((x for x in self._texts.values() if x.sketch), key=lambda x: x.letters)
        self._short = [text.whole for text in short]
        self._letters = np.array([text.letters for text in short])
        self._sketches = _as_bits("".join(text.sketch for text in short))
        self._wordings = np.unique([wordings[x] for x in self._short], return_inverse=True)[1]

    def find(self, texts: dict[str, _Text]) -> dict[str, set[int]]:
        holders = Counter(part for text in texts.values() for part in {*text.ends, *text.messages})
        found = {}
        for name, text in texts.items():
            inner = [part for part in (*text.ends, *text.messages) if holders[part] <= FEW_TEXTS]
            wholes = {text.literal, text.core, *inner, *self._overlapping(text)}
            wholes.update(self._mistyped(text))
            for part in {text.core, *set(inner).intersection(text.messages)}:
                wholes.update(self._with_part.get(part, ()))
            found[name] = {at for whole in wholes for at in self._rows.get(whole, ())}
        return found

    def _overlapping(self, text: _Text) -> Iterator[str]:
        """Yield the texts that this one mostly holds, or that hold most of it."""
        scale = duplicates.tokens_per_word(text.tokens)

        def is_enough(shared: int, sampled: int, size: int) -> bool:
            share = 1 if size < duplicates.LEAST_EDITED * scale else _SHARED_SHINGLES
            return size >= duplicates.LEAST_WHOLE * scale and shared >= share * sampled

        hits = Counter(chain.from_iterable(self._with_shingle.get(x, ()) for x in text.shingles))
        for whole in (whole for whole, shared in hits.items() if shared >= _FEWEST_SHARED):
            known, shared = self._texts[whole], hits[whole]
            # The sample is the least hashes, so only those of ours that are as low could be in it.
            comparable = sum(shingle <= known.shingles[-1] for shingle in text.shingles)
            holds_it = is_enough(shared, len(known.shingles), known.size)
            if holds_it or is_enough(shared, comparable, len(text.shingles)):
                yield whole

    def _mistyped(self, text: _Text) -> Iterator[str]:
        """Yield the text that is spelled most like this one, if no other comes close to it."""
        letters = len("".join(text.tokens))
        reach = letters - _MOST_LETTERS_APART, letters + _MOST_LETTERS_APART + 1
        start, end = np.searchsorted(self._letters, reach)
        if start == end or not text.is_sketched:
            return
        flipped = np.bitwise_count(self._sketches[start:end] ^ _as_bits(_sketch(text.tokens)))
        distances, wordings = flipped[:, 0] + flipped[:, 1], self._wordings[start:end]
        nearest = int(distances.argmin())
        runner_up = distances[wordings != wordings[nearest]].min(initial=_SKETCH_BITS)
        most = min(_MOST_FLIPPED, letters / 2, runner_up * 0.6)
        if distances[nearest] <= most and runner_up > _LEAST_RUNNER_UP:
            yield self._short[start + nearest]


def _columns(row: AnyRow) -> tuple[str, ...]:
    return tuple(dict(row.fields).values()) or (row.text,)


def _hashed_texts(texts: Iterable[str]) -> dict[str, _Text]:
    normalized = {text: normalize(text) for text in dict.fromkeys(texts)}
    shingles = {each.core: _shingles(each.core) for each in normalized.values()}
    holders = Counter(chain.from_iterable(shingles.values()))
    boilerplate = duplicates.boilerplate_limit(len(normalized))
    serial = serial_words(shingles, Counter(word for core in shingles for word in set(core)))
    core_of = lru_cache(10_000)(lambda part: normalize(part).core)
    found = {}
    for text, (literal, core) in normalized.items():
        unique = sum(holders[shingle] == 1 for shingle in shingles[core])
        most = FEW_TEXTS if unique > duplicates.MOST_ADDED else boilerplate
        ends, messages = duplicates.inner_texts(text, core_of)
        as_written = _hash(" ".join(literal) or text_key(text))
        found[text] = _Text(
            as_written,
            _hash(" ".join(core)) if core else as_written,
            core,
            [_hash(" ".join(inner)) for inner in ends],
            [_hash(" ".join(inner)) for inner in messages],
            sorted({shingle >> 16 for shingle in shingles[core] if holders[shingle] <= most}),
            is_short(core) and serial.isdisjoint(core),
        )
    return found


def _fingerprint(text: _Text, holders: Counter[str]) -> TextFingerprint:
    size, is_sketched = len(text.shingles), text.is_sketched
    kept = min(_MOST_SHINGLES, max(_FEWEST_SHINGLES, size // 2)) if size >= _FEWEST_SHINGLES else 0
    return TextFingerprint(
        whole=text.core,
        parts=sorted({x for x in (*text.ends, *text.messages) if holders[x] <= FEW_TEXTS}),
        shingles=text.shingles[:kept],
        size=size if kept else 0,
        sketch=_sketch(text.tokens) if is_sketched else "",
        letters=len("".join(text.tokens)) if is_sketched else 0,
    )


def _shingles(tokens: Tokens) -> set[int]:
    tokens = tokens[: duplicates.MOST_TOKENS]
    runs = zip(tokens, tokens[1:], tokens[2:], strict=False)
    return {zlib.crc32(" ".join(run).encode(errors="replace")) for run in runs}


def _sketch(tokens: Tokens) -> str:
    """Return an odd sketch of a text's pairs of letters. Another number or sign changes it all."""
    signs = " ".join(x for x in tokens if not x[0].isalpha() or any(map(str.isdigit, x)))
    bits = int.from_bytes(hashlib.sha256(signs.encode(errors="replace")).digest()[:16])
    for pair in pairwise("".join(tokens)):
        bits ^= _bit_of(pair)
    return f"{bits:032x}"


@cache
def _bit_of(pair: tuple[str, str]) -> int:
    return 1 << int(_hash("".join(pair)), 16) % _SKETCH_BITS


def _as_bits(sketches: str) -> np.ndarray:
    return np.frombuffer(bytes.fromhex(sketches), np.uint64).reshape(-1, 2)


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="backslashreplace")).hexdigest()[:12]
