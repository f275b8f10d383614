"""Finds the labels in a model's reply.

The run scores with this parser, and `export --format python` copies it into the module that it
writes, so it uses the standard library alone.
"""

import json
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from numbers import Number
from typing import Any

Answer = str | list[str] | None

_WRAPPING = " *_`\"'“”‘’«».!。"
# Tags, special tokens and LaTeX commands are marks, although they hold letters.
_MARKUP = re.compile(r"<[/|]?\w+\|?>|\\[a-z]+(?=\{)")
# Unless it is one of a pair, such a mark changes what a label says, as in -7, >7, A- and C++.
_SIGNS_BEFORE_A_NUMBER, _SIGNS_AFTER = frozenset("-−.<>≤≥"), frozenset("+-#%")
_MIRRORED = {"<": ">", ">": "<"}
_BOOLEAN_WORDS = {True: ("true", "yes", "1"), False: ("false", "no", "0")}
# A text that is longer than every label by this many characters is none of them.
_MOST_WRAPPING = 1000
_SAYS_NONE = ("", "none", "no labels", "n/a")
# Each failed start costs a pass over the reply.
_MOST_FALSE_STARTS = 200
# More prose than this around the row's own JSON is a comment on it, and no verdict.
_MOST_LEAD_IN = 40
_DECODER = json.JSONDecoder(strict=False)  # Models leave line breaks in their strings.
_THINKING_END = re.compile(r"</think(?:ing)?>")
_THINKING_START = re.compile(r"\s*<think(?:ing)?>")
_OBJECT_OR_THINKING_END = re.compile(rf"\{{|{_THINKING_END.pattern}")
_FENCE = re.compile(r"^[ \t]*```\w*$|```", re.MULTILINE)


def label_key(text: str) -> str:
    """Returns a key that is equal for labels that differ only in case, spacing or Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


class AxisParser:
    """Reads one axis's answer: a label or, with `several`, a list of them."""

    def __init__(
        self,
        name: str,
        labels: Sequence[str],
        several: bool = False,
        field: str | None = None,
        pattern: str | None = None,
    ) -> None:
        self.name, self.labels, self.several = name, list(labels), several
        self.field, self.pattern = field or name, pattern
        self._exact = set(labels)
        self._by_key = {label_key(label): label for label in labels}
        loose = [_loosened(label_key(label)) for label in labels]
        uses = Counter(loose)
        self._by_loose_key = {k: x for k, x in zip(loose, labels, strict=True) if uses[k] == 1}
        self._by_core: dict[str, list[tuple[str, str, str]]] = {}
        for key, label in self._by_key.items():
            before, core, after = _split_marks(key)
            self._by_core.setdefault(core, []).append((label, before, after))
        self._longest_text = max(map(len, labels), default=0) + _MOST_WRAPPING

    def find_label(self, given: object) -> str | None:
        """Finds the label that a value spells. Models change its case and marks, and 3 to 3.0."""
        if not isinstance(given, str | Number):
            return None
        if isinstance(given, bool):
            return next(filter(None, map(self._by_key.get, _BOOLEAN_WORDS[given])), None)
        text = str(given)
        if text in self._exact:
            return text
        if len(text.strip()) > self._longest_text:
            return None
        key = label_key(text)
        bare = key.strip(_WRAPPING)
        return (
            self._by_key.get(key)
            or self._by_key.get(bare)
            or self._by_loose_key.get(_loosened(key))
            or self._between_marks(key)
            or self._between_marks(_MARKUP.sub(" ", key).strip())
        )

    def _between_marks(self, text: str) -> str | None:
        """Finds the label that a text holds with only marks around it. A label may have its own."""
        before, core, after = _split_marks(text)
        if not core:  # The label would be all marks itself, as a star or an emoji is.
            symbols = {key: x for x, key, _ in self._by_core.get("", ())}
            bare = "".join(char for char in text if any(char in key for key in symbols))
            return symbols.get(bare)
        fitting = {
            (before.removesuffix(opening), after.removeprefix(closing)): label
            for label, opening, closing in self._by_core.get(core, ())
            if before.endswith(opening) and after.startswith(closing)
        }
        if not fitting:
            return None
        before, after = min(fitting, key=lambda marks: len("".join(marks)))
        left, right = before[-1:], after[:1]
        has_sign = right in _SIGNS_AFTER or (left in _SIGNS_BEFORE_A_NUMBER and core[0].isdigit())
        return None if has_sign and _MIRRORED.get(left, left) != right else fitting[before, after]

    def read(self, given: object) -> Answer:
        """Returns the answer in a JSON value or a piece of a reply, or `None` if it has none."""
        label = self.find_label(given)
        if not self.several:
            return label
        if label:
            return [label]
        if isinstance(given, str):
            given = [] if label_key(given).strip(".") in _SAYS_NONE else split_list(given.strip())
        if not isinstance(given, list | tuple | set | frozenset):
            return None
        found = {self.find_label(item) for item in given}
        return None if None in found else [label for label in self.labels if label in found]

    def read_bare(self, reply: str, *, is_cut_off: bool = False) -> Answer:
        """Reads a label that is the whole reply, or stands alone on its first or last line.

        A label inside a sentence is not read: "this is not about billing" names one too. Nor is
        the last of several lines that were cut off, since it may be the start of a sentence.
        """
        text = _FENCE.sub("", after_thinking(reply)).strip()
        if not text or not _is_text(text):
            return None
        if text.startswith("{"):  # This is either a label in braces, or broken JSON.
            return self.read(text) if ":" not in text and self.find_label(text) else None
        # A list that was cut off may have had more to come.
        if is_cut_off and self.several and not self.find_label(text):
            return None
        if (whole := self._stated(text)) is not None:
            return whole
        by_line = [self._stated(line) for line in text.split("\n") if line.strip()]
        alone = [found for found in by_line if found is not None]
        ends = by_line[:-1][:1] if is_cut_off else [by_line[0], by_line[-1]]
        is_at_an_end = any(found is not None for found in ends)
        return alone[0] if is_at_an_end and all(found == alone[0] for found in alone) else None

    def _stated(self, text: str) -> Answer:
        """Reads a label that stands alone, or after a lead-in such as "Answer:"."""
        nouns = rf"labels?|answer|category|class|classification|verdict|{re.escape(self.name)}"
        lead_in = (
            rf"^\W{{0,8}}(?:the |my )?(?:final |correct )?(?:{nouns})\W{{0,4}}?(?: is:?|[:：=])"
        )
        plain = self.read(text)
        if plain is None and (rest := re.sub(lead_in, "", text, flags=re.IGNORECASE)).strip():
            return self.read(rest)
        return plain


class ReplyParser:
    """Reads every axis of a reply. The first of `axes` is the primary one."""

    def __init__(
        self,
        axes: Sequence[AxisParser],
        is_free_text: bool,
        finditer: Callable[[str, str], Iterable[Any]] = re.finditer,
        prefill: str = "",
        stops: Sequence[str] = (),
    ) -> None:
        """The request wrote `prefill` as the reply's start, and ends it before any of `stops`."""
        self.axes, self.primary = axes, axes[0]
        self._prefill, self._stops = prefill, stops
        self._is_free_text = is_free_text
        self._finditer = finditer

    def parse(self, reply: str, finish: str = "complete", row: str = "") -> dict[str, Answer]:
        """Returns the answers by axis. `row` is the classified text, which the reply may quote."""
        whole = self.with_prefill(reply)
        readings = [whole, *(whole + stop for stop in self._stops if finish == "complete")]
        # A server may start afresh after a prefill, and a label alone needs none.
        if whole != reply and ("{" not in reply or reply.lstrip().startswith(("{", "```"))):
            readings.append(reply)
        answers = [self._parse(text, finish, row) for text in readings]
        return next((x for x in answers if x.get(self.primary.name) is not None), answers[0])

    def with_prefill(self, reply: str) -> str:
        """Returns the whole reply. Some servers repeat the prefill, and others only continue it."""
        is_repeated = reply.lstrip().startswith(self._prefill.strip())
        return reply if is_repeated or not reply else self._prefill + reply

    def _parse(self, reply: str, finish: str, row: str) -> dict[str, Answer]:
        """However a reply ended, a whole answer in it counts."""
        is_cut_off = finish != "complete"
        if finish == "garbled":
            reply = ""
        if self._is_free_text:
            return self._from_text(reply, row, is_cut_off)
        unanswered: dict[str, Answer] = {axis.name: None for axis in self.axes}
        if objects := json_objects(reply):
            is_usable = finish in ("complete", "truncated")
            return unanswered | (self._verdict(objects, reply, row) if is_usable else {})
        bare = self.primary.read_bare(reply, is_cut_off=is_cut_off)
        return unanswered | {self.primary.name: bare}

    def from_object(self, reply: Mapping[str, Any]) -> dict[str, Answer]:
        """Reads the axes that a JSON object speaks of, and leaves the others out."""
        given = ((axis, at_path(reply, axis.field)) for axis in self.axes)
        return {
            axis.name: axis.read(value)
            for axis, value in given
            if value is not None or axis.name in reply
        }

    def _verdict(self, objects: list[dict[str, Any]], reply: str, row: str) -> dict[str, Answer]:
        """The last answer stands, unless it could be a quotation of the row."""
        answers = [found for found in map(self.from_object, objects) if found]
        in_row = [self.from_object(each) for each in json_objects(row)] if answers else []
        if not answers or answers[-1] not in in_row:
            return answers[-1] if answers else {}
        text = _FENCE.sub("", after_thinking(reply)).strip()
        if text.startswith("{") and self.from_object(objects[0]):
            return answers[0]
        is_alone = len(objects) == 1 and text.index("{") <= _MOST_LEAD_IN and text.endswith("}")
        return answers[0] if is_alone else {}

    def _from_text(self, reply: str, row: str, is_cut_off: bool) -> dict[str, Answer]:
        labels: dict[str, Answer] = {}
        for axis in self.axes:
            if axis.pattern:
                text = after_thinking(reply)
                matches = list(self._finditer(axis.pattern, text))
                # What was cut off may have held the last match, unless the verdict comes first.
                if is_cut_off and any(text[: match.start()].strip() for match in matches):
                    matches = []
                labels[axis.name] = self._matched(axis, matches, row)
            elif axis is self.primary:
                labels[axis.name] = axis.read_bare(reply, is_cut_off=is_cut_off)
        return labels

    def _matched(self, axis: AxisParser, matches: list[Any], row: str) -> Answer:
        """The last match stands, unless it repeats the row's own words against an earlier one."""
        if not matches:
            return None
        first, last = (
            next((group for group in match.groups() if group is not None), match[0])
            for match in (matches[0], matches[-1])
        )
        is_quotation = matches[-1][0] != last and matches[-1][0] in row
        return None if is_quotation and axis.read(first) != axis.read(last) else axis.read(last)


def after_thinking(reply: str) -> str:
    """Drops a reply's thinking. Some chat templates open it, so only its end is in the reply."""
    answer = _THINKING_END.split(reply)[-1]
    return "" if _THINKING_START.match(answer) else answer


def json_objects(reply: str) -> list[dict[str, Any]]:
    """Returns the outermost JSON objects that follow any thinking, in order."""
    found: list[dict[str, Any]] = []
    is_thinking = bool(_THINKING_START.match(reply))
    at = false_starts = 0
    while (mark := _OBJECT_OR_THINKING_END.search(reply, at)) and false_starts < _MOST_FALSE_STARTS:
        if mark[0] != "{":
            found, is_thinking, at = [], False, mark.end()
            continue
        try:
            value, at = _DECODER.raw_decode(reply, mark.start())
            found.append(value)
        except json.JSONDecodeError as error:
            # Objects inside a broken one are not answers of their own.
            false_starts, at = false_starts + 1, max(mark.end(), error.pos)
        except (ValueError, RecursionError):
            return []
    return [] if is_thinking else list(filter(_is_text, found))


def json_object(reply: str) -> dict[str, Any] | None:
    """Returns the last JSON object, since what comes before it is an example or a draft."""
    return next(reversed(json_objects(reply)), None)


def at_path(value: Any, path: str) -> Any:
    """Follows a path such as `result.verdict` or `items.-1.label`. A key may hold a dot itself."""
    if isinstance(value, dict) and path in value:
        return value[path]
    step, _, rest = path.partition(".")
    if isinstance(value, list) and re.fullmatch(r"-?[0-9]{1,9}", step):
        inner = value[int(step)] if -len(value) <= int(step) < len(value) else None
    else:
        inner = value.get(step) if isinstance(value, dict) else None
    return at_path(inner, rest) if rest else inner


def split_list(text: str, separator: str | None = None) -> list[str]:
    if (items := listed(text)) is not None:
        return items
    parts = text.split(separator) if separator else re.split(r"[,;|\n]", text)
    return [part.strip() for part in parts if part.strip()]


def listed(text: str) -> list[str] | None:
    """Returns the items of a list as JSON, Python or pandas prints one, or else `None`."""
    if not (text.startswith("[") and text.endswith("]")):
        return None
    for spelling in (text, text.replace("'", '"')):
        try:
            items = json.loads(spelling, parse_int=str, parse_float=str)
        except (ValueError, RecursionError):
            continue
        if all(isinstance(item, str) for item in items) and _is_text(items):
            return [item.strip() for item in items if item.strip()]
    return None


def _loosened(key: str) -> str:
    spaced = re.sub(r"\\?_|(?<=\w)-(?=\w)", " ", key.strip(_WRAPPING))
    return re.sub(r"(?<=\d)\.0+$", "", " ".join(spaced.split()))


def _split_marks(key: str) -> tuple[str, str, str]:
    """Returns the marks at a text's start, the words in a loose form, and the marks at its end."""
    in_words: list[int] = []
    for at, char in enumerate(key):
        # An accent or a vowel sign is part of a word only if it follows one.
        is_attached = unicodedata.category(char)[0] == "M" and in_words[-1:] == [at - 1]
        if char.isalnum() or is_attached:
            in_words.append(at)
    if not in_words:
        return key, "", ""
    start, end = in_words[0], in_words[-1] + 1
    return key[:start], _loosened(key[start:end]), key[end:]


def _is_text(value: Any) -> bool:
    """Says whether a value can be written as UTF-8, which half a surrogate pair cannot."""
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except (UnicodeEncodeError, RecursionError):
        return False
    return True
