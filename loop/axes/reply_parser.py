"""The one parser of replies: the run scores with it, and `export --format python` embeds it.

So it uses the standard library alone.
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
_BRACKETS = ("()", "[]", "<>", "（）", "【】", "「」")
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
    """Equal for labels that differ only in letter case, spacing or Unicode form."""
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
        self._longest_text = max(map(len, labels), default=0) + _MOST_WRAPPING

    def find_label(self, given: object) -> str | None:
        """Models keep neither a label's letter case nor its punctuation, and write 3 as 3.0."""
        if not isinstance(given, str | Number):
            return None
        text = str(given)
        if text in self._exact:
            return text
        if len(text.strip()) > self._longest_text:
            return None
        key = label_key(text)
        bare = key.strip(_WRAPPING)
        unbracketed = bare[1:-1] if bare[:1] + bare[-1:] in _BRACKETS else bare
        return (
            self._by_key.get(key)
            or self._by_key.get(bare)
            or self._by_loose_key.get(_loosened(key))
            or self._by_key.get(unbracketed.strip(_WRAPPING))
            or self._by_loose_key.get(_loosened(unbracketed))
        )

    def read(self, given: object) -> Answer:
        """The answer in a JSON value or a piece of a reply. `None` if it is outside the labels."""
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

    def read_bare(self, reply: str) -> Answer:
        """A label that is the whole reply, or stands alone on its first or last line.

        A label inside a sentence is not read: "this is not about billing" names one too.
        """
        text = _FENCE.sub("", after_thinking(reply)).strip()
        if not text or text.startswith("{") or not _is_text(text):
            return None
        if (whole := self._stated(text)) is not None:
            return whole
        by_line = [self._stated(line) for line in text.split("\n") if line.strip()]
        alone = [found for found in by_line if found is not None]
        at_an_end = by_line[0] is not None or by_line[-1] is not None
        return alone[0] if at_an_end and all(found == alone[0] for found in alone) else None

    def _stated(self, text: str) -> Answer:
        nouns = rf"labels?|answer|category|class|classification|{re.escape(self.name)}"
        lead_in = rf"^\W{{0,8}}(?:the |my )?(?:final |correct )?(?:{nouns})\W{{0,4}}?(?: is:?|[:=])"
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
    ) -> None:
        self.axes, self.primary = axes, axes[0]
        self._is_free_text = is_free_text
        self._finditer = finditer

    def parse(self, reply: str, finish: str = "complete", row: str = "") -> dict[str, Answer]:
        """By axis. `row` is the text that was classified, which the reply may quote."""
        # A reply that was cut off answers only with a whole JSON object.
        if finish != "complete" and (self._is_free_text or finish != "truncated"):
            reply = ""
        if self._is_free_text:
            return self._from_text(reply, row)
        unanswered: dict[str, Answer] = {axis.name: None for axis in self.axes}
        if objects := json_objects(reply):
            return unanswered | self._verdict(objects, reply, row)
        bare = self.primary.read_bare(reply) if finish == "complete" else None
        return unanswered | {self.primary.name: bare}

    def from_object(self, reply: Mapping[str, Any]) -> dict[str, Answer]:
        """Only the axes that the object speaks of."""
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

    def _from_text(self, reply: str, row: str) -> dict[str, Answer]:
        labels: dict[str, Answer] = {}
        for axis in self.axes:
            if axis.pattern:
                labels[axis.name] = self._matched(axis, axis.pattern, after_thinking(reply), row)
            elif axis is self.primary:
                labels[axis.name] = axis.read_bare(reply)
        return labels

    def _matched(self, axis: AxisParser, pattern: str, reply: str, row: str) -> Answer:
        """The last match stands, unless it repeats the row's own words against an earlier one."""
        matches = list(self._finditer(pattern, reply))
        if not matches:
            return None
        first, last = (
            next((group for group in match.groups() if group is not None), match[0])
            for match in (matches[0], matches[-1])
        )
        is_quotation = matches[-1][0] != last and matches[-1][0] in row
        return None if is_quotation and axis.read(first) != axis.read(last) else axis.read(last)


def after_thinking(reply: str) -> str:
    """Some chat templates open the thinking themselves, so only its end is in the reply."""
    answer = _THINKING_END.split(reply)[-1]
    return "" if _THINKING_START.match(answer) else answer


def json_objects(reply: str) -> list[dict[str, Any]]:
    """The outermost objects that follow any thinking, in order."""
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
    """The last one, since what comes before it is an example or a draft."""
    return next(reversed(json_objects(reply)), None)


def at_path(value: Any, path: str) -> Any:
    """`result.verdict`, or `items.0.label`. A key that holds a dot is found whole."""
    if isinstance(value, dict) and path in value:
        return value[path]
    step, _, rest = path.partition(".")
    if isinstance(value, list) and step.isdecimal() and int(step) < len(value):
        inner = value[int(step)]
    else:
        inner = value.get(step) if isinstance(value, dict) else None
    return at_path(inner, rest) if rest else inner


def split_list(text: str, separator: str | None = None) -> list[str]:
    if (items := listed(text)) is not None:
        return items
    parts = text.split(separator) if separator else re.split(r"[,;|\n]", text)
    return [part.strip() for part in parts if part.strip()]


def listed(text: str) -> list[str] | None:
    """The items of a list, as JSON or as Python and pandas print one."""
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
    spaced = re.sub(r"_|(?<=\w)-", " ", key.strip(_WRAPPING))
    return re.sub(r"(?<=\d)\.0+$", "", " ".join(spaced.split()))


def _is_text(value: Any) -> bool:
    """Half a surrogate pair is not."""
    try:
        json.dumps(value, ensure_ascii=False).encode()
    except (UnicodeEncodeError, RecursionError):
        return False
    return True
