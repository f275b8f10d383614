"""Finds the rows that are copies or near-duplicates of each other.

A text is first stripped of what a mail program or a help desk puts round it. Longer texts are then
compared by their shingles, the runs of three words, in time near-linear in their number. Short
texts are compared by their parts and their spelling. Wording that many texts have is boilerplate,
and counts neither for nor against a pair.
"""

import re
import zlib
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from itertools import chain
from typing import NamedTuple, Protocol

import numpy as np
import regex

from loop.tables.text_files import unix_lines
from loop.tables.typos import Link, Tokens, mistyped
from loop.tables.writing import unescape_controls
from loop.text import ASCII_WORD, WORD, is_unspaced, pieces_per_word, text_key

# Words, and the signs that can be a text's whole meaning: emoji, smileys, currencies, operators.
_SIGN = r"[$]|[:;]-?[()]|(?<=[a-z])[+#]+(?![a-z0-9])"
_TOKEN = regex.compile(rf"{WORD.pattern}|{_SIGN}|[\p{{So}}\p{{Sc}}--\ufffd]", regex.VERSION1)
_ASCII_TOKEN = re.compile(rf"{ASCII_WORD.pattern}|{_SIGN}")
_REPLY_WORDS = (
    "re|fwd?|aw|wg|rv|tr|sv|vs|vb|vl|res|enc|rif|antw|doorst|odp|pd|ynt|ilt|ответ|отв|пересл"
    "|απ|σχετ|πρθ|回复|回覆|答复|转发|轉寄|轉發|返信|転送|회신|답장|전달|رد|إعادة توجيه|תשובה|הועבר"
    "|उत्तर|अग्रेषित|ตอบกลับ|ส่งต่อ"
)
_OPENING = re.compile(
    rf"^(?:[ '>]|(?:{_REPLY_WORDS}) ?(?:\[\d+\])? ?:|subject:|\[(?:external|ext)\]"
    r"|-+ ?(?:forwarded|original) message ?-+|begin forwarded message:)+"
)
_GREETING = re.compile(r"^(?:hi|hello|hey|dear)(?: \w+){0,2}[,!] ")
_SIGN_OFF = r"(?:(?:best|kind|warm|many) )?(?:regards|thanks|thank you|cheers|sincerely|best)"
_SIGNATURE = re.compile(
    rf"\n(?:--|{_SIGN_OFF},?) *\n(?:[^\n]{{0,80}}\n){{0,5}}[^\n]{{0,80}}$", re.IGNORECASE
)
_INLINE_SIGNATURE = re.compile(
    rf"(?:sent from my \w+(?: \w+)?|get outlook for \w+|{_SIGN_OFF},(?: [\w.]+){{1,3}}"
    rf"|(?<=[.!?] )(?:{_SIGN_OFF}|(?:--?|—) ?\w+(?: \w+)?))\W*$"
)
_INLINE_SIGNATURE_CHARS = 60
_TICKET = r"\b(?:ticket|case|ref|reference|issue|request)(?: (?:no|number|id))?\W{0,3}[a-z]{0,5}-?"
_ANY_TICKET_NUMBER = re.compile(rf"{_TICKET}\d+\b")
_TICKET_NUMBER = re.compile(
    rf"(?:{_TICKET}|\b[a-z]{{1,5}}-)\d{{3,}}\b|#\d+\b"
    r"|\b\d{4}-\d\d-\d\d(?:[ t]\d\d:[\d:]+)?|\b\d\d?[./]\d\d?[./]\d{4}\b"
    r"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
)
# 4711, INC0012345 or a hash, but not a name with digits in it, such as ps5 or a320neo.
_ID = re.compile(r"\d{3,}(?:번|호)?|[a-z]{1,5}\d{4,}|(?=.*\d)[0-9a-f]{7,}")
_DIGIT = re.compile(r"\d")
# In a shorter text, a small number may be what it is about: "2 stars".
_LONG_TEXT_TOKENS = 8

# In a text of under twelve words, one word can be the whole meaning. So all of it must be shared,
# and it must have eight.
LEAST_WHOLE, LEAST_EDITED = 6, 10
_LEAST_SHARE = 2 / 3
# So few texts may share any wording and be copies. More than that are copies only if they add no
# more than one word each would: otherwise they share a footer, or a passage.
FEW_TEXTS, MOST_ADDED = 8, 3
MOST_TOKENS = 2000
_PROBES = 12


_LEAST_TOKENS = 3
_MOST_CHARS, _MOST_INLINE_CHARS = 2000, 150
_MOST_PARTS_ADDED = 8
_CLAUSE_END = re.compile(r"(?<=[.!?:>\]])\s+|(?<=[。！？：])|\s+(?:--?|—|(?=[(\[]))\s*")
# A name, a company and a number, under a blank line.
_ADDRESS_BLOCK = re.compile(r"\n\s*\n(?:[^\n!?]{1,40}\n){1,5}[^\n!?]{1,40}$")

# Between the names of groups that share near-duplicates, and so count as one.
GROUP_SEPARATOR = "\n"
# This starts the `group` of near-duplicates that have none of their own.
COPIES = "copies-"

# Wording that a twentieth of the rows have is boilerplate, and shows no copying.
_BOILERPLATE_SHARE, _MOST_BOILERPLATE = 0.05, 100
# A text that over an eighth of the rows fill in with their own numbers is a form.
_FORM_SHARE, _LEAST_FORM = 0.125, 4

Fields = Mapping[str, str] | Sequence[tuple[str, str]]


class DisjointSets:
    """Union-find, with a cap on a set's size so that weak links cannot chain everything."""

    def __init__(self, sizes: Iterable[int], cap: int) -> None:
        self._sizes = list(sizes)
        self._parents = list(range(len(self._sizes)))
        self._cap = cap

    def find(self, item: int) -> int:
        """Return the least item of this item's set."""
        while (parent := self._parents[item]) != item:
            self._parents[item] = self._parents[parent]
            item = parent
        return item

    def join(self, one: int, other: int) -> None:
        first, second = sorted((self.find(one), self.find(other)))
        if first != second and self._sizes[first] + self._sizes[second] <= self._cap:
            self._parents[second] = first
            self._sizes[first] += self._sizes[second]


class Normalized(NamedTuple):
    """A text's tokens, at two levels of normalization."""

    literal: Tokens
    """The tokens without punctuation, letter case or "Re:"."""
    core: Tokens
    """The same, also without a greeting, a signature, dates and ticket numbers."""


def normalize(text: str) -> Normalized:
    text = unix_lines(unescape_controls(text)).strip()
    bare = _bare(text)
    literal = _tokens(bare)
    body = bare
    if "\n" in text and (signature := _SIGNATURE.search(text)):
        body = _bare(text[: signature.start()])
    if signature := _INLINE_SIGNATURE.search(body, max(1, len(body) - _INLINE_SIGNATURE_CHARS)):
        body = body[: signature.start()]
    body = _GREETING.sub("", body)
    if _DIGIT.search(body):
        return Normalized(literal, _without_numbers(body))
    return Normalized(literal, literal if body == bare else _tokens(body))


def _bare(text: str) -> str:
    return _OPENING.sub("", text_key(text).replace("’", "'"))


def _without_numbers(text: str) -> Tokens:
    text = _TICKET_NUMBER.sub("", text)
    wording = [t for t in _without_ids(_ANY_TICKET_NUMBER.sub("", text)) if not t.isdecimal()]
    return tuple(wording if len(wording) >= _LONG_TEXT_TOKENS else _without_ids(text))


def _without_ids(text: str) -> list[str]:
    tokens = _tokens(_OPENING.sub("", text.lstrip("[]():-# ")))
    return [token for token in tokens if token.isalpha() or not _ID.fullmatch(token)]


def _tokens(key: str) -> Tokens:
    return tuple((_ASCII_TOKEN if key.isascii() else _TOKEN).findall(key))


def overlapping(texts: Sequence[Tokens], boilerplate: int) -> Iterator[Link]:
    """Link texts that share most of their shingles, but for those that over `boilerplate` have."""
    unique, shared = _shingles(texts, boilerplate)
    holders = defaultdict(list)
    for at, shingles in enumerate(shared):
        for shingle in shingles:
            holders[shingle].append(at)
    for at, shingles in enumerate(shared):
        if unique[at] > MOST_ADDED:
            shingles = [shingle for shingle in shingles if len(holders[shingle]) <= FEW_TEXTS]
        if len(shingles) < LEAST_WHOLE:
            continue
        size, scale = unique[at] + len(shingles), tokens_per_word(texts[at])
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
    if size < LEAST_EDITED * scale:
        return common == size >= LEAST_WHOLE * scale
    return common / size >= _LEAST_SHARE


def tokens_per_word(tokens: Tokens) -> int:
    """Return the tokens that make a word, which are several in a script without spaces."""
    sample = list(tokens[:50])
    if "".join(sample).isascii() or sum(map(is_unspaced, sample)) <= len(sample) / 2:
        return 1
    return max(2, pieces_per_word(sample))


def _shingles(texts: Sequence[Tokens], boilerplate: int) -> tuple[list[int], list[list[int]]]:
    """Return each text's number of unique shingles, and its shared ones but for boilerplate."""
    code = cache(lambda token: zlib.crc32(token.encode(errors="replace")))
    hashed = []
    for tokens in texts:
        if len(tokens) > MOST_TOKENS:
            tokens = tokens[: MOST_TOKENS // 2] + tokens[-MOST_TOKENS // 2 :]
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


def enclosing(texts: Mapping[str, Normalized], places: Mapping[Tokens, int]) -> Iterator[Link]:
    """Link texts that add lines or sentences round another text, or round the same message."""
    core_of = lru_cache(10_000)(lambda part: normalize(part).core)
    outers: dict[Tokens, set[int]] = defaultdict(set)
    for text, outer in texts.items():
        ends, messages = inner_texts(text, core_of)
        for inner in chain(filter(places.__contains__, ends), messages):
            outers[inner].add(places[outer.core])
    for inner, found in outers.items():
        if len(found) <= FEW_TEXTS:
            first = places.get(inner, min(found))
            yield from ((1.0, first, other) for other in found)


def inner_texts(text: str, core_of: Callable[[str], Tokens]) -> tuple[list[Tokens], list[Tokens]]:
    """Return a text without some of its first or last parts, and the messages that it holds."""
    if len(text) > _MOST_CHARS:
        return [], []
    found = _ends([*map(core_of, _parts(text))]), map(core_of, _messages(text))
    ends, messages = ([inner for inner in own if len(inner) >= _LEAST_TOKENS] for own in found)
    return ends, messages


def _parts(text: str) -> list[str]:
    """Return a text's lines, or the sentences of a short line. One part alone gives none."""
    parts = text.splitlines()
    if len(parts) == 1 and len(text) <= _MOST_INLINE_CHARS:
        parts = _CLAUSE_END.split(text)
    parts = [part for part in parts if part.strip()]
    return parts if len(parts) > 1 else []


def _ends(parts: Sequence[Tokens]) -> Iterator[Tokens]:
    for cut in range(1, min(len(parts), _MOST_PARTS_ADDED + 1)):
        yield tuple(chain.from_iterable(parts[:-cut]))
        yield tuple(chain.from_iterable(parts[cut:]))


def _messages(text: str) -> Iterator[str]:
    """Yield what a reply quotes, and what stands above a signature."""
    if quoted := [line for line in text.splitlines() if line.lstrip().startswith(">")]:
        yield "\n".join(quoted)
    if block := _ADDRESS_BLOCK.search(text):
        yield text[: block.start()]


class AnyRow(Protocol):
    @property
    def text(self) -> str: ...

    @property
    def fields(self) -> Fields: ...

    @property
    def group(self) -> str | None: ...


@dataclass(frozen=True, slots=True)
class PlainRow:
    text: str
    fields: Fields = ()
    """The text of each column, where there are several."""
    group: str | None = None


def cluster(rows: Sequence[AnyRow]) -> list[int]:
    """Return for each row the index of the first row that says the same. Groups play no part.

    Rows of several columns must agree in every column, in any order of the columns. The clusters do
    not depend on the order of the rows.
    """
    columns = _columns(rows)
    normalized = {text: normalize(text) for text in set(chain.from_iterable(columns))}
    literal = [tuple(sorted(normalized[text].literal for text in row)) for row in columns]
    loose = [tuple(sorted(normalized[text].core for text in row)) for row in columns]
    forms = forms_among(literal, loose)
    free = [row for row, key in zip(columns, loose, strict=True) if key not in forms]
    compared = {text: normalized[text] for text in chain.from_iterable(free)}
    clusters = _text_clusters(compared, boilerplate_limit(len(rows)))
    keys: list[Hashable] = []
    for row, as_written, key in zip(columns, literal, loose, strict=True):
        if not any(as_written):  # Only punctuation.
            keys.append(tuple(text_key(text).lstrip("'") for text in row))
        elif key in forms or not any(key):
            keys.append(as_written)
        else:
            keys.append(tuple(sorted(clusters[tokens] for tokens in key)))
    firsts: dict[Hashable, int] = {}
    return [firsts.setdefault(key, at) for at, key in enumerate(keys)]


def same_as(rows: Sequence[AnyRow], known: Sequence[AnyRow]) -> list[int | None]:
    """Return for each row the index of a known row with its text, or nearly, or with its group."""
    if not rows or not known:
        return [None] * len(rows)
    firsts = cluster([*known, *rows])[len(known) :]
    by_text = {text_key(row.text): at for at, row in reversed([*enumerate(known)])}
    by_group = {name: at for at, row in enumerate(known) for name in group_names(row.group)}
    found = []
    for row, first in zip(rows, firsts, strict=True):
        matches = (
            by_text.get(text_key(row.text)),
            first if first < len(known) else None,
            *map(by_group.get, group_names(row.group)),
        )
        found.append(next((at for at in matches if at is not None), None))
    return found


def boilerplate_limit(rows: int) -> int:
    """Return the most texts, among so many, that may share a wording and still be copies."""
    return max(FEW_TEXTS, min(_MOST_BOILERPLATE, int(rows * _BOILERPLATE_SHARE)))


def group_names(group: str | None) -> list[str]:
    """Return the names in a logged row's `group`, which may join several."""
    if not group:
        return []
    return [*filter(None, map(text_key, (group, *group.split(GROUP_SEPARATOR))))]


def _columns(rows: Sequence[AnyRow]) -> list[tuple[str, ...]]:
    """Return each row's texts. Rows that are laid out differently give their whole texts."""
    columns = [tuple(dict(row.fields).values()) or (row.text,) for row in rows]
    return columns if len(set(map(len, columns))) < 2 else [(row.text,) for row in rows]


def forms_among(
    literal: Sequence[tuple[Tokens, ...]], loose: Sequence[tuple[Tokens, ...]]
) -> set[tuple[Tokens, ...]]:
    """Return the wordings that so many rows fill in that no split could hold all of them."""
    fillings = Counter(key for key, _ in set(zip(loose, literal, strict=True)))
    most = max(_LEAST_FORM, len(loose) * _FORM_SHARE)
    return {key for key, count in fillings.items() if count > most}


def _text_clusters(texts: Mapping[str, Normalized], boilerplate: int) -> dict[Tokens, int]:
    """Cluster texts by the strongest links first, making none that would exceed the cap."""
    distinct = sorted({text.core for text in texts.values()})
    places = {tokens: at for at, tokens in enumerate(distinct)}
    links = [
        *overlapping(distinct, boilerplate),
        *enclosing(texts, places),
        *mistyped(distinct, boilerplate),
    ]
    sets = DisjointSets([1] * len(distinct), cap=2 * boilerplate)
    for _, one, other in sorted(links, reverse=True):
        sets.join(one, other)
    return {tokens: sets.find(at) for tokens, at in places.items()}
