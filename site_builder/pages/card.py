"""Draws the card for a link's preview, with the verdict and the curve, without a browser."""

import re
import unicodedata
from contextlib import suppress
from functools import cache
from io import BytesIO
from itertools import pairwise

from PIL import Image, ImageColor, ImageDraw, ImageFont

from loop.metrics.intervals import PairedChange
from loop.text import signed
from site_builder.charts.chart import Chart, Scale, Series
from site_builder.pages.page import Share
from site_builder.theme import Theme

WIDTH, HEIGHT = 1200, 630
_MARGIN = 64
# Pillow draws lines without smoothing, so the card is drawn larger and then reduced.
_ZOOM = 2
_PLOT = (590, 325, WIDTH - _MARGIN - 40, 555)
_TONES = dict.fromkeys(("improved", "pass", "held"), "up") | dict.fromkeys(
    ("worse", "fail", "fails_verify", "did_not_hold"), "down"
)
_PLAIN = str.maketrans({"’": "'", "‘": "'", "“": '"', "”": '"', "–": "-", "−": "-", "·": "|"})
Point = tuple[float, float]


def draw_card(share: Share, theme: Theme, site_title: str | None) -> bytes:
    canvas = _Canvas(theme)
    tone = _TONES.get(share.status, "ink")
    canvas.line([(0, 0), (WIDTH, 0)], _TONES.get(share.status, "c"), 20)
    canvas.paragraph(share.task, (_MARGIN, 46), 760, [26], "ink", most_lines=1)
    brand = canvas.lines(site_title or "loop-replay", 290, 26, most_lines=1)
    canvas.text("".join(brand), (WIDTH - _MARGIN, 46), 26, "soft", anchor="ra")
    lead, _, interval = share.headline.rpartition(" (")
    if "interval" not in interval:
        lead, interval = share.headline, ""
    width = WIDTH - 2 * _MARGIN
    canvas.paragraph(lead, (_MARGIN, 108), width, [54, 48, 42, 36], "ink", height=175)
    _draw_figures(canvas, share, interval.rstrip(".)"), tone)
    if share.chart:
        _draw_chart(canvas, share.chart)
    elif share.interval:
        _draw_interval(canvas, *share.interval)
    return canvas.png()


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
    width = 450 if share.chart or share.interval else WIDTH - 2 * _MARGIN
    lines = [line for fact in filter(None, facts) for line in canvas.lines(fact, width, 23, 2)]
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
        self._colour = cache(lambda name: _colour(theme, name))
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
        ink, font, stroke = self._colour(colour), _font(size), size / 26 if is_bold else 0
        self._draw.text(_zoomed(at), _drawable(text), ink, font, anchor, stroke_width=stroke)

    def paragraph(
        self,
        text: str,
        at: Point,
        width: int,
        sizes: list[int],
        colour: str,
        most_lines: int = 4,
        height: int = HEIGHT,
    ) -> None:
        """Draw text in the first size that fits, or else in the last. Several sizes mean bold."""
        for size in sizes:
            lines = self.lines(text, width, size, most_lines)
            if len(lines) * size * 1.2 <= height:
                break
        for number, line in enumerate(lines):
            start = at[0], at[1] + number * size * 1.2
            self.text(line, start, size, colour, is_bold=len(sizes) > 1)

    def lines(self, text: str, width: int, size: int, most_lines: int) -> list[str]:
        lines = [""]
        for word in _drawable(text[:400]).split():
            if not lines[-1] or self.width(f"{lines[-1]} {word}", size) <= width:
                lines[-1] = f"{lines[-1]} {word}".lstrip()
            elif len(lines) < most_lines:
                lines.append(word)
            else:
                lines[-1] += f" {word}"
                break
        return [self._cut(line, width, size) for line in lines]

    def width(self, text: str, size: int) -> float:
        return _font(size).getlength(text) / _ZOOM

    def png(self) -> bytes:
        file = BytesIO()
        self._image.reduce(_ZOOM).save(file, "PNG", compress_level=3)
        return file.getvalue()

    def _cut(self, line: str, width: int, size: int) -> str:
        while self.width(line, size) > width:
            line = line.removesuffix("...")[:-1].rstrip() + "..."
        return line


@cache
def _font(size: int) -> ImageFont.FreeTypeFont | ImageFont.ImageFont:
    """Pillow's own, so that the card is the same on every machine."""
    return ImageFont.load_default(size * _ZOOM)


def _drawable(text: str) -> str:
    """That font has only unaccented Latin letters. The page's tags carry the whole text."""
    parts = unicodedata.normalize("NFKD", text.translate(_PLAIN))
    plain = "".join(character for character in parts if not unicodedata.combining(character))
    return re.sub(r"[^ -~]+(?: [^ -~]+)*", "...", plain)


def _colour(theme: Theme, name: str) -> tuple[int, ...]:
    *owners, ours = theme.values(name)
    for value in owners:
        with suppress(ValueError):
            return ImageColor.getrgb(value)[:3]
    return ImageColor.getrgb(ours)


def _zoomed(point: Point) -> Point:
    return point[0] * _ZOOM, point[1] * _ZOOM
