"""Lays out the picture of all rows: a band for each label, with a block of marks for each split.

templates/scripts/picture.js redraws the same marks for any iteration.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from math import ceil
from typing import Any, NamedTuple

RIGHT, WRONG, UNSCORED, EXAMPLE = "1", "0", "-", "e"
STATES = ("unscored", "example", "right", "wrong", "fixed", "broken")
# More labels than these have their names beside their bands, and then only when enlarged.
_NAMED_ABOVE, _NAMED_BESIDE = 8, 32
_MOST_BANDS = 150
_LEAST_HEIGHTS = (1, 2, 3)
# These are in pixels, for the panel beside the cards.
_WIDTH, _NAME_WIDTH, _LARGEST_MARK, _SMALLEST_MARK = 340, 110, 12, 1.5


class Mark(NamedTuple):
    split: str
    label: str
    history: str
    """The history has one character for each iteration."""
    row: int
    """This is the row's index in the list that the picture was made from."""


@dataclass(frozen=True)
class Band:
    label: str
    height: int
    blocks: Mapping[str, list[Mark]]
    """Each split has a block, which fills column by column so that it reads like a bar."""


@dataclass(frozen=True)
class Picture:
    bands: list[Band]
    columns: Mapping[str, range]
    """Each split occupies a range of columns."""
    best: int
    one_in: int = 1
    """Of a very large run, only one row in this many is drawn."""

    @property
    def width(self) -> int:
        return max(columns.stop for columns in self.columns.values())

    @property
    def naming(self) -> str:
        return _naming(len(self.bands))

    @property
    def marks(self) -> Iterator[Mark]:
        """Yield the marks in the order in which the script numbers them."""
        return (mark for band in self.bands for block in band.blocks.values() for mark in block)

    @property
    def has_examples(self) -> bool:
        return any(EXAMPLE in mark.history for mark in self.marks)

    def places(self, band: Band) -> dict[str, list[tuple[int, int]]]:
        """Group the positions of a band's marks by their state in the best iteration."""
        places: dict[str, list[tuple[int, int]]] = {state: [] for state in STATES}
        for split, block in band.blocks.items():
            for at, mark in enumerate(block):
                column, line = divmod(at, band.height)
                places[self._state(mark)].append((self.columns[split].start + column, line))
        return places

    def tally(self, split: str) -> Counter[str]:
        return Counter(self._state(mark) for mark in self.marks if mark.split == split)

    def for_script(self) -> dict[str, Any]:
        return {
            "starts": {split: columns.start for split, columns in self.columns.items()},
            "bands": [
                {
                    "height": band.height,
                    "blocks": {s: [mark.history for mark in b] for s, b in band.blocks.items()},
                }
                for band in self.bands
            ],
        }

    def _state(self, mark: Mark) -> str:
        before, now = mark.history[0], mark.history[self.best]
        if now in (UNSCORED, EXAMPLE):
            return "unscored" if now == UNSCORED else "example"
        if now == RIGHT:
            return "fixed" if before == WRONG else "right"
        return "broken" if before == RIGHT else "wrong"


def picture_of(
    marks: Sequence[Mark], labels: Sequence[str], best: int, height: int, most_marks: int
) -> Picture:
    """Lay out the largest marks that fit a height in pixels, with bands in the labels' order."""
    one_in = ceil(len(marks) / most_marks)
    # Sorted first, so that a sample keeps each label's and each outcome's share.
    drawn = sorted(marks, key=lambda mark: (mark.split, mark.label, _badness(mark, best)))[::one_in]
    splits = sorted({mark.split for mark in drawn})
    grouped = _by_label(drawn, labels, splits)
    sizes = Counter(mark.split for mark in drawn)
    naming = _naming(len(grouped))
    width = _WIDTH - _NAME_WIDTH if naming == "beside" else _WIDTH
    room = height - len(grouped) * {"above": 24, "beside": 4, "hidden": 2}[naming]

    def first_that_fits(least_height: int) -> Picture:
        for wanted in range(width // _LARGEST_MARK, int(width / _SMALLEST_MARK)):
            widths = {split: max(1, round(wanted * sizes[split] / len(drawn))) for split in splits}
            bands = [
                Band(label, _height(blocks, widths, least_height), blocks)
                for label, blocks in grouped.items()
            ]
            picture = Picture(bands, _columns(bands, splits), best, one_in)
            if not overflow(picture):
                break
        return picture

    def overflow(picture: Picture) -> float:
        lines = sum(band.height for band in picture.bands)
        return max(0, lines * min(width / picture.width, _LARGEST_MARK) - room)

    tried = map(first_that_fits, _LEAST_HEIGHTS)
    return min(tried, key=lambda x: (overflow(x), max(x.width, width // _LARGEST_MARK)))


def _height(blocks: Mapping[str, list[Mark]], widths: Mapping[str, int], least: int) -> int:
    """Return a band's height. `least` avoids a band so long that it narrows every mark."""
    return max(least, *(ceil(len(block) / widths[split]) for split, block in blocks.items()))


def _badness(mark: Mark, best: int) -> tuple[bool, int, str]:
    """Sort rows that were always right first, so that an edit is seen to eat into the rest."""
    return mark.history[best] == WRONG, mark.history.count(WRONG), mark.history[::-1]


def _by_label(
    marks: Sequence[Mark], order: Sequence[str], splits: Sequence[str]
) -> dict[str, dict[str, list[Mark]]]:
    sizes = Counter(mark.label for mark in marks)
    own = {label for label, _ in sizes.most_common(_MOST_BANDS)}
    rest = f"{len(sizes) - len(own):,} more labels"
    grouped: dict[str, dict[str, list[Mark]]] = defaultdict(lambda: {s: [] for s in splits})
    for mark in marks:
        grouped[mark.label if mark.label in own else rest][mark.split].append(mark)
    return {label: grouped[label] for label in (*order, *grouped) if label in grouped}


def _columns(bands: Sequence[Band], splits: Sequence[str]) -> dict[str, range]:
    widths = {s: max(ceil(len(band.blocks[s]) / band.height) for band in bands) for s in splits}
    gap, start, columns = 1 + sum(widths.values()) // 40, 0, {}
    for split, width in widths.items():
        columns[split] = range(start, start + width)
        start += width + gap
    return columns


def _naming(bands: int) -> str:
    return "above" if bands <= _NAMED_ABOVE else "beside" if bands <= _NAMED_BESIDE else "hidden"
