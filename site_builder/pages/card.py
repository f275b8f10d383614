"""Draws the card for a link's preview, with the verdict and the curve, without a browser."""

import unicodedata
from contextlib import suppress
from functools import cache, lru_cache
from io import BytesIO
from itertools import pairwise
from typing import NamedTuple

import pymupdf_fonts
import regex
from PIL import Image, ImageDraw, ImageFont, features

from loop.metrics.intervals import PairedChange
from loop.text import signed
from site_builder.charts.chart import Chart, Scale, Series
from site_builder.pages.page import Share, headline_parts
from site_builder.theme import Theme

WIDTH, HEIGHT = 1200, 630
_MARGIN = 64
# Pillow draws lines without smoothing, so the card is drawn larger and then reduced.
_ZOOM = 2
_PLOT = (590, 325, WIDTH - _MARGIN - 40, 555)
_TONES = dict.fromkeys(("improved", "pass", "held"), "up") | dict.fromkeys(
    ("worse", "fail", "fails_verify", "did_not_hold"), "down"
)
# Letters of these scripts join, or change places, which Pillow manages only with Raqm.
_NEEDS_SHAPING = regex.compile(r"[\p{Bidi_Class=R}\p{Bidi_Class=AL}\p{M}]")
_LONGEST_TEXT = 400
# No font has this character, so it is drawn as the mark for a missing one.
_NO_CHARACTER = "\U0010ffff"
Point = tuple[float, float]


class ShareCard(NamedTuple):
    png: bytes
    left_out: list[str]
    """No font has all the letters of these texts, so the card does not show them."""


def draw_card(share: Share, theme: Theme, site_title: str | None) -> ShareCard:
    canvas = _Canvas(theme)
    tone = _TONES.get(share.status, "ink")
    canvas.line([(0, 0), (WIDTH, 0)], _TONES.get(share.status, "c"), 20)
    canvas.text("".join(canvas.lines(share.task, 760, 26, 1)), (_MARGIN, 46), 26, "ink")
    brand = canvas.lines(site_title or "loop-replay", 290, 26, most_lines=1)
    canvas.text("".join(brand), (WIDTH - _MARGIN, 46), 26, "soft", anchor="ra")
    claim, interval, caveat = headline_parts(share.headline)
    lead = f"{claim}. {caveat}" if caveat else claim
    if not canvas.can_draw(lead):
        lead = share.status.replace("_", " ").capitalize()
    _draw_headline(canvas, lead)
    _draw_figures(canvas, share, interval.strip("(.)"), tone)
    if share.chart:
        _draw_chart(canvas, share.chart)
    elif share.interval:
        _draw_interval(canvas, *share.interval)
    return ShareCard(canvas.png(), list(canvas.left_out))


def _draw_headline(canvas: "_Canvas", text: str) -> None:
    """Draw the headline in the largest size that fits."""
    for size in (54, 48, 42, 36, 32):
        lines = canvas.lines(text, WIDTH - 2 * _MARGIN, size, most_lines=4, is_bold=True)
        if len(lines) * size * 1.2 <= 175:
            break
    for number, line in enumerate(lines):
        canvas.text(line, (_MARGIN, 108 + number * size * 1.2), size, "ink", is_bold=True)


def _draw_figures(canvas: "_Canvas", share: Share, interval: str, tone: str) -> None:
    top = 345
    if share.figure:
        before, after = share.figure
        arrow = _MARGIN + canvas.width(before, 68) + 18
        canvas.text(before, (_MARGIN, top), 68, "soft")
        canvas.line([(arrow, top + 42), (arrow + 38, top + 42)], "soft", 3)
        canvas.line(
            [(arrow + 26, top + 31), (arrow + 38, top + 42), (arrow + 26, top + 53)], "soft", 3
        )
        canvas.text(after, (arrow + 56, top), 68, tone, is_bold=True)
        top += 98
    facts = [interval, *(f"{name}: {fact}" for name, fact in share.facts.items())]
    width, most = (450, 2) if share.chart or share.interval else (WIDTH - 2 * _MARGIN, 4)
    lines = [line for fact in filter(None, facts) for line in canvas.lines(fact, width, 23, most)]
    for y, line in zip(range(top, HEIGHT - 50, 34), lines, strict=False):
        canvas.text(line, (_MARGIN, y), 23, "soft")


def _draw_chart(canvas: "_Canvas", chart: Chart) -> None:
    left, top, right, bottom = _PLOT
    timeline = chart.timeline

    def place(iteration: float, value: float) -> Point:
        across, down = timeline.percent(iteration), chart.scale.percent(value)
        return left + (right - left) * across / 100, top + (bottom - top) * down / 100

    for value, label in chart.scale.ticks.items():
        y = place(0, value)[1]
        canvas.line([(left, y), (right, y)], "rule", 1)
        canvas.text(label, (left - 8, y), 17, "soft", anchor="rm")
    for at in timeline.ticks:
        canvas.text(str(at), (place(at, 0)[0], bottom + 8), 17, "soft", anchor="ma")
    names: list[tuple[float, Series]] = []
    for series in chart.series:
        scored = {at: value for at, value in enumerate(series.values) if value is not None}
        kept = [place(at, scored[at]) for at in timeline.kept if at in scored]
        weight = 5 if series.style == "c" else 2.5
        for at in scored.keys() - set(timeline.kept):
            canvas.dot(place(at, scored[at]), 4, series.style, is_open=True)
        for ends in pairwise(kept):
            canvas.line(list(ends), series.style, weight)
        for point in kept:
            canvas.dot(point, weight + 2, series.style)
        names += [(point[1], series) for point in kept[-1:]]
    lowest = 0.0
    for y, series in sorted(names, key=lambda name: name[0]):
        lowest = max(y, lowest + 26)
        canvas.text(series.name[:5], (right + 14, lowest), 24, series.style, "lm", is_bold=True)
    roles = "   ".join(f"{series.name}: {series.note}" for series in chart.series)
    canvas.text(chart.watermark or roles, (right + 30, top - 30), 18, "soft", anchor="ra")


def _draw_interval(canvas: "_Canvas", change: PairedChange, scale: Scale) -> None:
    left, top, right, bottom = _PLOT
    middle = (top + bottom) / 2

    def across(value: float) -> float:
        return right - (right - left) * scale.percent(value) / 100

    canvas.line([(across(0), middle - 50), (across(0), middle + 50)], "soft", 2)
    canvas.text("0", (across(0), middle + 58), 22, "soft", anchor="ma")
    canvas.line([(across(change.low), middle), (across(change.high), middle)], "c", 8)
    canvas.dot((across(change.delta), middle), 14, "c")
    above = across(change.delta), middle - 60
    canvas.text(signed(change.delta), above, 34, "ink", anchor="md", is_bold=True)


class _Canvas:
    """A drawing surface that takes the card's pixels, and CSS variables' names as colours."""

    def __init__(self, theme: Theme) -> None:
        self.left_out: dict[str, None] = {}
        self._colour, self._own_fonts = cache(theme.palette.for_card), theme.fonts
        self._image = Image.new("RGB", (WIDTH * _ZOOM, HEIGHT * _ZOOM), self._colour("paper"))
        self._draw = ImageDraw.Draw(self._image)

    def line(self, points: list[Point], colour: str, width: float) -> None:
        zoomed = [_zoomed(point) for point in points]
        self._draw.line(zoomed, self._colour(colour), round(width * _ZOOM), joint="curve")

    def dot(self, centre: Point, radius: float, colour: str, is_open: bool = False) -> None:
        fill = self._colour("paper" if is_open else colour)
        self._draw.circle(_zoomed(centre), radius * _ZOOM, fill, self._colour(colour), _ZOOM + 1)

    def text(
        self,
        text: str,
        at: Point,
        size: int,
        colour: str,
        anchor: str = "la",
        is_bold: bool = False,
    ) -> None:
        if self.can_draw(text):
            font = self._font(text, size, is_bold)
            self._draw.text(_zoomed(at), text, self._colour(colour), font, anchor)

    def can_draw(self, text: str) -> bool:
        """Tell whether one font has the whole text, and note the text if none has."""
        text = _one_line(text)
        if not self._font_file(text, is_bold=False):
            self.left_out[text] = None
        return text not in self.left_out

    def lines(
        self, text: str, width: int, size: int, most_lines: int, is_bold: bool = False
    ) -> list[str]:
        """Wrap a text, and end it with an ellipsis if it is too long. It may have no lines."""
        if not self.can_draw(text):
            return []
        lines = [""]
        for word in _one_line(text).split():
            if not lines[-1] or self.width(f"{lines[-1]} {word}", size, is_bold) <= width:
                lines[-1] = f"{lines[-1]} {word}".lstrip()
            elif len(lines) < most_lines:
                lines.append(word)
            else:
                lines[-1] += f" {word}"
                break
        return [self._cut(line, width, size, is_bold) for line in lines]

    def width(self, text: str, size: int, is_bold: bool = False) -> float:
        return self._font(text, size, is_bold).getlength(text) / _ZOOM

    def png(self) -> bytes:
        file = BytesIO()
        self._image.reduce(_ZOOM).save(file, "PNG", compress_level=3)
        return file.getvalue()

    def _cut(self, line: str, width: int, size: int, is_bold: bool) -> str:
        while self.width(line, size, is_bold) > width:
            line = line.removesuffix("…")[:-1].rstrip() + "…"
        return line

    def _font_file(self, text: str, is_bold: bool) -> bytes | None:
        """Return our font if it has every letter, or else the first of the owner's that has."""
        if _NEEDS_SHAPING.search(text) and not features.check("raqm"):
            return None
        files = [_our_font(is_bold), *self._own_fonts]
        return next((file for file in files if all(_has_glyph(file, x) for x in set(text))), None)

    def _font(self, text: str, size: int, is_bold: bool) -> ImageFont.FreeTypeFont:
        file = self._font_file(text, is_bold) or _our_font(is_bold)
        return _sized_font(file, size * _ZOOM, is_shaped=bool(_NEEDS_SHAPING.search(text)))


@cache
def _our_font(is_bold: bool) -> bytes:
    """Return FiraGO. No font of the system is used, so a card is the same on every machine."""
    return bytes(pymupdf_fonts.myfont("figbo" if is_bold else "figo"))


@lru_cache(64)
def _sized_font(file: bytes, size: int, is_shaped: bool) -> ImageFont.FreeTypeFont:
    layout = ImageFont.Layout.RAQM if is_shaped else ImageFont.Layout.BASIC
    return ImageFont.truetype(BytesIO(file), size, layout_engine=layout)


@lru_cache(4096)
def _has_glyph(file: bytes, character: str) -> bool:
    # The owner's file may be no font that Pillow can read.
    with suppress(OSError):
        font = _sized_font(file, 24, is_shaped=False)
        drawn, missing = (bytes(font.getmask(x)) for x in (character, _NO_CHARACTER))
        return character == " " or drawn != missing
    return False


def _one_line(text: str) -> str:
    return " ".join(unicodedata.normalize("NFC", text[:_LONGEST_TEXT]).split())


def _zoomed(point: Point) -> Point:
    return point[0] * _ZOOM, point[1] * _ZOOM
