"""Clusters of near-duplicate rows, and which rows are among some known ones."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Protocol

from loop.tables.same_row.disjoint_sets import DisjointSets
from loop.tables.same_row.normalize import Normalized, Tokens, normalize
from loop.tables.same_row.overlap import FEW_TEXTS, overlapping
from loop.tables.same_row.short_texts import enclosing, misspelt
from loop.words import text_key

# Between the names of groups that share near-duplicates, and so count as one.
GROUP_SEPARATOR = "\n"

# Wording that a twentieth of the rows have is boilerplate, and shows no copying.
_BOILERPLATE_SHARE, _MOST_BOILERPLATE = 0.05, 100
# A text that over an eighth of the rows fill in with their own numbers is a form.
_FORM_SHARE, _LEAST_FORM = 0.125, 4

Fields = Mapping[str, str] | Sequence[tuple[str, str]]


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
    """By column, where there are several."""
    group: str | None = None


def cluster(rows: Sequence[AnyRow]) -> list[int]:
    """For each row, the index of the first row that says the same. Groups play no part.

    Rows of several columns must agree in every column, in any order of the columns. The clusters
    do not depend on the order of the rows.
    """
    columns = _columns(rows)
    normalized = {text: normalize(text) for text in set(chain.from_iterable(columns))}
    literal = [tuple(sorted(normalized[text].literal for text in row)) for row in columns]
    loose = [tuple(sorted(normalized[text].core for text in row)) for row in columns]
    forms = _forms(literal, loose)
    free = [row for row, key in zip(columns, loose, strict=True) if key not in forms]
    compared = {text: normalized[text] for text in chain.from_iterable(free)}
    boilerplate = min(_MOST_BOILERPLATE, int(len(rows) * _BOILERPLATE_SHARE))
    clusters = _text_clusters(compared, max(FEW_TEXTS, boilerplate))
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
    """For each row, the index of a known row with its text, or nearly, or else with its group."""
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


def group_names(group: str | None) -> list[str]:
    """A logged row's `group` may join several."""
    if not group:
        return []
    return [*filter(None, map(text_key, (group, *group.split(GROUP_SEPARATOR))))]


def _columns(rows: Sequence[AnyRow]) -> list[tuple[str, ...]]:
    """Rows that are not laid out alike can be compared only by their whole texts."""
    columns = [tuple(dict(row.fields).values()) or (row.text,) for row in rows]
    return columns if len(set(map(len, columns))) < 2 else [(row.text,) for row in rows]


def _forms(
    literal: Sequence[tuple[Tokens, ...]], loose: Sequence[tuple[Tokens, ...]]
) -> set[tuple[Tokens, ...]]:
    """Such a text is what the traffic is made of, and no split could hold all of its rows."""
    fillings = Counter(key for key, _ in set(zip(loose, literal, strict=True)))
    most = max(_LEAST_FORM, len(loose) * _FORM_SHARE)
    return {key for key, count in fillings.items() if count > most}


def _text_clusters(texts: Mapping[str, Normalized], boilerplate: int) -> dict[Tokens, int]:
    """The strongest links are made first, and none that would grow a cluster past its cap."""
    distinct = sorted({text.core for text in texts.values()})
    places = {tokens: at for at, tokens in enumerate(distinct)}
    links = [*overlapping(distinct, boilerplate), *enclosing(texts, places), *misspelt(places)]
    sets = DisjointSets([1] * len(distinct), cap=2 * boilerplate)
    for _, one, other in sorted(links, reverse=True):
        sets.join(one, other)
    return {tokens: sets.find(at) for tokens, at in places.items()}
