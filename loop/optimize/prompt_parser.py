"""This module reads a prompt as a tree whose leaves are the parts that `trim` may cut.

It also marks the parts that must stay, such as frozen blocks and what states the reply's format.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from loop.placeholders import placeholders
from loop.runlog.prompts import frozen_span
from loop.runlog.records import Fixed
from loop.runlog.setup import ClassifierSetup

_LINE = re.compile(r"^[^\n]*\S", re.MULTILINE)
_BULLET = re.compile(r"[ \t]*(?:[-*+•>]\s+|(\d{1,3})(?:[.)]\s+|[、）]\s*))?")
_HEADING = re.compile(r"(#{1,6})\s|(?:\*\*[^*\n]{1,60}(?<![.!])\*\*|={2,}[^=\n]+={2,}|【.+】)$")
_RULE = re.compile(r"\s*([-=*_#~─━])(?:\s*\1){2,}$")
_FENCE = re.compile(r"\s*(`{3,}|~{3,}|\"{3}|'{3})")
_TAG = re.compile(r"<(/?)([^\W\d][\w:.-]*)(?:\s[^<>]*)?(?<!/)>")
_KEY = re.compile(r"\**([^\W\d][\w -]{0,24}?)\**(?::\**(?:[ \t]+|$)|：)")
_ENDS_IN_COLON = re.compile(r"[:：]\**$")
_ENDS_MIDWAY = re.compile(r"(?:[,，、]|\b(?:the|an|of|and|or|to|in|for|with|that|is|are))$")
_ARROW = re.compile(r"\S\s*(?:->|=>|→)\s*\S")
_JSON = re.compile(r"\{\s*[\"'][^\"'\n]+[\"']\s*:")
# No part ends inside one of these.
_ENCLOSED = re.compile(
    r'"[^"]*"|“[^”]*”|「[^」]*」|«[^»]*»|`[^`]*`|\*\*.+?\*\*|\([^()]*\)|（[^（）]*）|\[[^][]*\]'
    r"|\{(?:[^{}]|\{[^{}]*\})*\}|(?<!\w)'[^']*'(?!\w)|<(\w+)[^<>]*>.*?</\1>|&#?\w+;"
    r"|\b(?i:e\.g|i\.e|vs|cf|incl|approx|mrs?|dr)\.|\b(?:[A-Z]\.){2,}|\betc\.(?= [a-z])",
    re.DOTALL,
)
_SENTENCE_GAP = re.compile(r"(?<=[.!?؟।])\s+|(?<=[。！？])(?![。！？])\s*")
_CLAUSE_GAP = re.compile(r"\s*[;；؛]\s*")
_ANSWER_KEYS = (
    "output|answer|label|category|class|assistant|a|reply|response|输出|答|答案|标签|类别"
)
_STATES_FORMAT = re.compile(
    r"(?i)(?<![a-z])(?:json|xml|yaml|schema|format(?:ted|o)?|nothing else|one word|single word"
    r"|comma-separated|(?:lower|upper)[- ]?case|(?:first|last|final|own|single) line"
    r"|(?:no|not|never|without)(?: \w+){0,3} (?:expla\w+|preamble|prose|commentary|markdown)"
    r"|(?:no|any) (?:other|extra|additional) (?:text|words))(?![a-z])"
    r"|<\w+> tags?|[\"`]\w+[\"`] (?:field|key)|(?:field|key) [\"`]\w"
    r"|格式|形式|형식|формат|不要解释|[只仅僅][需要能]?(?:回答|输出|輸出|返回|回复)|のみ"
)
_ASKS_FOR_REPLY = re.compile(
    r"(?i)(?:^|[,:] |\b(?:and|then|please|always|only|just|must|should) )"
    r"(?:(?:reply|respond|answer|output|return|print|write|say|give|end|finish|put)\b.{0,40}?"
    r"(?:\b(?:with|only|just|exactly|one|single|label|name|number|letter|as)\b|[:\"`<])"
    r"|(?:choose|pick|select|list) (?:exactly|only|one|all|every)\b)"
    r"|\byour (?:reply|answer|response|output) (?:must|should|is|will)\b"
    r"|^(?:r[eé]pond|respond[ae]|antworte|rispondi|ответь)|^请?(?:回答|输出|返回|回复)|答えて|出力"
)
_FORMAT_TITLE = re.compile(
    r"(?i)[\W_]*(?:(?:output|reply|response|answer)[ _-]?)?"
    r"(?:format(?:ting)?|schema|output|reply|response|answer|(?:输出|回复|回答)?格式|输出)[\W_]*"
)
# A line of at least this length that stops in mid-sentence was wrapped.
_WRAPPED_LINE = 55
_LONGEST_EXCHANGE = 12
_DEEPEST = 40


@dataclass
class Node:
    start: int
    end: int
    children: list["Node"] = field(default_factory=list)
    fixed: Fixed | None = None
    is_example: bool = False
    number: int | None = None
    """It is this item of a numbered list."""

    def walk(self) -> Iterator["Node"]:
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def leaves(self) -> list["Node"]:
        return [node for node in self.walk() if not node.children]

    def fix(self, reason: Fixed | None) -> "Node":
        for leaf in self.leaves:
            leaf.fixed = leaf.fixed or reason
        return self


def _holding(children: list[Node], start: int | None = None) -> Node:
    return Node(children[0].start if start is None else start, children[-1].end, children)


class PromptParser:
    """Reads blocks, then sentences, then clauses. Every position is an offset into the prompt."""

    def __init__(self, setup: ClassifierSetup, prompt: str, unmeasured: Collection[str]) -> None:
        self._text, self._depth = prompt, 0
        axes = setup.axes
        self._axes = [set(axis.labels) for axis in axes.values()]
        self._names = {label: _name_pattern(label) for own in self._axes for label in sorted(own)}
        self._unmeasured = set(unmeasured)
        names = "|".join(
            self._names[label].pattern for label in sorted(self._names, key=len, reverse=True)
        )
        self._head = re.compile(
            rf"([*`\"']*(?:{names})(?:[:：]\*\*|[*`\"']*))"
            r"(?:[ \t]*[:：=][ \t]*|[ \t]+[-–—][ \t]+|[ \t]+(?=\()|(?<=\*\*)[ \t]+|[,.]?$)"
        )
        keys = "|".join([_ANSWER_KEYS, *map(re.escape, axes)])
        self._answer = re.compile(rf"(?i)\s*\**(?:{keys})\**[:：]")
        patterns = (
            re.sub(r"\\.|\[.*?\]|\(.*\)", "|", x.reply_pattern or "") for x in axes.values()
        )
        # A pattern's literal words, such as `Queue:`, are how the prompt asks for what it reads.
        self._markers = [x.lower() for each in patterns for x in re.findall(r"\w{3,}[:>]?", each)]
        self.frozen: dict[int, int] = {}
        # A cut before a heading's words in mid-line would make them open another block.
        self._mentions: list[tuple[int, int]] = []
        for heading in filter(None, (axis.frozen_block for axis in axes.values())):
            lines = re.finditer(rf"(?m)^.*{re.escape(heading)}", prompt)
            self._mentions += (line.span() for line in lines)
            at = 0
            while span := frozen_span(prompt[at:], heading):
                self.frozen[at + span[0]] = at + span[1]
                at += span[1]

    def parse(self) -> Node:
        root = Node(0, len(self._text), self._blocks(0, len(self._text)))
        for node in root.walk():
            # Markup that is read wrongly must still lose nothing that has to stay.
            end = node.start + len(self._own_text(node))
            spans = (*self.frozen.items(), *self._mentions)
            if any(first < end and node.start < last for first, last in spans):
                node.leaves[0].fixed = "frozen"
            if placeholders(self._own_text(node)):
                node.leaves[0].fix("placeholder")
            if not node.children and self._is_unbalanced(self._of(node)):
                node.fix("markup")
        shown = [leaf for leaf in root.leaves if self._shows_reply(self._of(leaf))]
        if shown and not any(leaf.fixed for leaf in shown):
            shown[0].fix("format")  # Only examples show the reply's form, so one of them stays.
        self._keep_every_label(root)
        return root

    def _keep_every_label(self, root: Node) -> None:
        """Fixes the fewest further parts with which the prompt still names every label."""
        named = [(node, self._named(self._own_text(node))) for node in root.walk()]
        missing = set().union(*(labels for _, labels in named))
        for node, labels in named:
            if not node.children and labels & self._unmeasured:
                node.fix("unmeasured")
            if any(leaf.fixed for leaf in node.leaves):
                missing -= labels
        while missing:
            node, labels = max(named, key=lambda x: (len(x[1] & missing), not x[0].is_example))
            node.leaves[0].fix("labels")
            missing -= labels

    def _blocks(self, start: int, end: int) -> list[Node]:
        """Reads a span's blocks. A rule between two of them belongs to the gap."""
        blocks = []
        while line := self._line(start, end):
            is_rule = _RULE.match(self._text, *line) and not self._delimits(line)
            if not (is_rule and line[0] not in self.frozen):
                blocks.append(self._block(line, end))
            start = max(line[1], blocks[-1].end if blocks else 0)
        return blocks

    def _block(self, line: tuple[int, int], limit: int) -> Node:
        if line[0] in self.frozen:
            return Node(line[0], max(line[1], min(limit, self.frozen[line[0]])), fixed="frozen")
        if self._delimits(line) and not _FENCE.match(self._text, *line):
            return Node(*line, fixed="placeholder")
        if self._depth > _DEEPEST:
            return Node(*line, fixed="markup")
        self._depth += 1
        readers = self._verbatim, self._element, self._section, self._table, self._exchange
        found = next(filter(None, (read(line, limit) for read in readers)), None)
        node = found or self._item(line, limit)
        self._depth -= 1
        return node

    def _verbatim(self, line: tuple[int, int], limit: int) -> Node | None:
        """Reads a fenced block, or JSON of several lines, as one part."""
        text, (start, end) = self._text, line
        if fence := _FENCE.match(text, start, end):
            closing = text.find(fence[1], fence.end(), limit)
            end = limit if closing < 0 else closing + 1
        elif text[start:end].lstrip()[0] in "{[" and _open_brackets(text[start:end]) > 0:
            depth = _open_brackets(text[start:end])
            while depth > 0 and (following := self._line(end, limit)):
                depth, end = depth + _open_brackets(text[slice(*following)]), following[1]
        else:
            return None
        return self._leaf(start, self._end_of_line(end - 1, limit))

    def _element(self, line: tuple[int, int], limit: int) -> Node | None:
        """Reads an XML element that has its lines to itself."""
        text, start = self._text, line[0]
        opening = _TAG.match(text, start + self._indent(line), line[1])
        if not opening or opening[1]:
            return None
        depth = 0
        for tag in _TAG.finditer(text, opening.start(), limit):
            depth += (tag[2] == opening[2]) * (-1 if tag[1] else 1)
            if not depth:
                break
        if depth or tag.end() != self._end_of_line(tag.start(), limit):
            return None
        if re.fullmatch(r"(?i)(?:example|sample|shot)[_-]?\d*", opening[2]):
            return self._leaf(start, tag.end(), is_example=True)
        if self._named(opening[0]):
            return Node(start, tag.end(), fixed="labels")
        if not (inner := self._blocks(opening.end(), tag.start())):
            return Node(start, tag.end(), fixed="markup")
        is_format = _FORMAT_TITLE.fullmatch(opening[2])
        return Node(start, tag.end(), inner).fix("format" if is_format else None)

    def _section(self, line: tuple[int, int], limit: int) -> Node | None:
        """Reads a heading, with all that follows it up to the next of its rank."""
        if not (heading := self._heading(line, limit)):
            return None
        (rank, body), end = heading, heading[1]
        while following := self._line(end, limit):
            other = self._heading(following, limit)
            if other and other[0] <= rank:
                break
            whole = self._verbatim(following, limit) or self._element(following, limit)
            end = whole.end if whole else following[1]
        title, inner = self._text[slice(*line)], self._blocks(body, end)
        if self._head.match(title.lstrip("# ")):
            return _holding([Node(line[0], body, fixed="labels"), *inner])
        if not inner:
            return self._leaf(line[0], body)
        is_format = _FORMAT_TITLE.fullmatch(title)
        inner[0].fix("format" if is_format else None)
        return _holding(inner, line[0])

    def _heading(self, line: tuple[int, int], limit: int) -> tuple[int, int] | None:
        """Returns a heading's rank and its end, which is after any underline."""
        text = self._text
        if line[0] in self.frozen or placeholders(text[slice(*line)]):
            return None
        if found := _HEADING.match(text, *line):
            return len(found[1] or "#######"), line[1]
        below = self._next_line(line[1], limit)
        is_title = re.fullmatch(r"\w[^.。:]{0,60}", text[slice(*line)])
        if is_title and below and _RULE.match(text, *below) and not self._delimits(below):
            return 1 if text[below[1] - 1] == "=" else 2, below[1]
        return None

    def _table(self, line: tuple[int, int], limit: int) -> Node | None:
        rows = [line]
        while "|" in self._text[slice(*rows[-1])] and (row := self._next_line(rows[-1][1], limit)):
            rows.append(row)
        rows = [row for row in rows if "|" in self._text[slice(*row)]]
        if len(rows) < 3 or not re.fullmatch(r"[-|: ]+", self._text[slice(*rows[1])]):
            return None
        body = [self._leaf(*row) for row in rows[2:]]
        for leaf in body:
            first_cell = self._of(leaf).strip("| ").partition("|")[0].strip()
            leaf.fix("labels" if self._head.fullmatch(first_cell) else None)
        return _holding(body, line[0])

    def _exchange(self, line: tuple[int, int], limit: int) -> Node | None:
        """Reads an example of several lines, such as `Input:` and `Output:`, as one part."""
        start, text = self._after_bullet(line), self._text
        key = _KEY.match(text, start, line[1])
        is_quoted = text[start : start + 1] in '"“「'
        if not (is_quoted or (key and key.end() < line[1])) or self._head.match(
            text, start, line[1]
        ):
            return None
        end, is_answered = line[1], False
        for _ in range(_LONGEST_EXCHANGE):
            if not (below := self._next_line(end, limit)) or below[0] in self.frozen:
                break
            is_answer = bool(
                self._answer.match(text, *below) or _ARROW.match("." + text[slice(*below)])
            )
            if not is_answer and (is_answered or not _KEY.match(text[slice(*below)].lstrip())):
                break
            end, is_answered = below[1], is_answered or is_answer
        if not is_answered:
            return None
        return self._leaf(line[0], end, is_example=bool(self._named(text[line[1] : end])))

    def _item(self, line: tuple[int, int], limit: int) -> Node:
        """Reads a line of prose or a list's item, with the lines that it introduces."""
        text, start, end = self._text, self._after_bullet(line), self._unwrapped(line, limit)
        is_lead_in = bool(_ENDS_IN_COLON.search(text, start, end))
        inner = self._blocks(end, self._reach(line, end, limit, is_lead_in))
        bullet = _BULLET.match(text, *line)
        number = bullet[1] if bullet else None
        if number in self._names:  # On a scale, an item's number is its label.
            return _holding([Node(line[0], end, fixed="labels"), *inner])
        if (head := self._head.match(text, start, end)) and not _ARROW.search(text, start, end):
            said = self._sentences(head.end(), end, defines=True)
            name = Node(start, head.end(1) if said or is_lead_in else end, fixed="labels")
            children = [name, *([_holding(said)] if said else []), *inner]
            node = Node(line[0], max(end, children[-1].end), children)
            node.fix("unmeasured" if self._named(head[1]) & self._unmeasured else None)
        else:
            said = self._sentences(start, end) or [Node(start, end, fixed="markup")]
            if inner:
                lead_in = said.pop() if is_lead_in else _holding(said)
                said = said if is_lead_in else []
                if self._format_of(lead_in):
                    inner[0].fix("format")
                elif any(leaf.fixed for leaf in lead_in.leaves):
                    inner[0].leaves[0].fix(next(x.fixed for x in lead_in.leaves if x.fixed))
                said.append(_holding(inner, lead_in.start))
            elif is_lead_in:  # It introduces the row, or the reply.
                said[-1].fix("format")
            node = _holding(said, line[0])
        node.number = int(number) if number else None
        return node

    def _format_of(self, lead_in: Node) -> bool:
        is_fixed = any(leaf.fixed == "format" for leaf in lead_in.leaves)
        return is_fixed or bool(_FORMAT_TITLE.fullmatch(self._of(lead_in)))

    def _unwrapped(self, line: tuple[int, int], limit: int) -> int:
        """Returns the end of a line, or of the last line into which its sentence runs on."""
        while below := self._next_line(line[1], limit):
            own, rest = self._text[slice(*line)], self._text[slice(*below)].lstrip()
            is_new = self._after_bullet(below) > below[0] + self._indent(below) or _KEY.match(rest)
            if is_new or self._head.match(rest) or _ARROW.search(own) or not rest[0].isalnum():
                break
            is_open = len(own) >= _WRAPPED_LINE and own[-1] not in ".!?:" and rest[0].islower()
            if below[0] in self.frozen or not (is_open or _ENDS_MIDWAY.search(own)):
                break
            line = below
        return line[1]

    def _reach(self, line: tuple[int, int], end: int, limit: int, is_lead_in: bool) -> int:
        """Returns the end of what a line introduces: what is indented, or follows its colon."""
        text, first, indent = self._text, end, self._indent(line)
        is_item = self._after_bullet(line) > line[0] + indent
        is_item |= bool(self._head.match(text, line[0] + indent, line[1]))
        is_list = False
        while (below := self._line(end, limit)) and not self._heading(below, limit):
            is_near, own = text.count("\n", end, below[0]) < 2, self._indent(below)
            is_bullet = self._after_bullet(below) > below[0] + own
            is_other = _ENDS_IN_COLON.search(text, *below) and not is_bullet and end > first
            is_other = is_other and not self._head.match(text, below[0] + own, below[1])
            follows = end == first or (is_near and not is_other) or (is_list and is_bullet)
            is_under = own > indent and (is_near or is_item)
            if not (is_under or (is_lead_in and not is_item and own >= indent and follows)):
                break
            whole = self._verbatim(below, limit) or self._element(below, limit)
            end = max(whole.end if whole else below[1], min(limit, self.frozen.get(below[0], 0)))
            is_list = is_bullet or (is_list and own > indent)
        return end

    def _sentences(self, start: int, end: int, defines: bool = False) -> list[Node]:
        if _ARROW.search(self._masked(start, end)) and self._named(self._text[start:end]):
            is_example = not _STATES_FORMAT.search(self._masked(start, end))
            return [self._leaf(start, end, is_example=is_example)]
        key = None if defines else _KEY.match(self._text, start, end)
        body = key.end() if key and not _ENDS_IN_COLON.search(self._text, start, end) else start
        defines |= bool(key and key[1] == "also")
        found = [self._sentence(*span, defines) for span in self._split(body, end, _SENTENCE_GAP)]
        if not (key and found) or body == start:
            return found
        # A key, such as `Note:`, opens all of its clauses, or is part of the only one.
        keyed = _holding(found, start)
        if len(keyed.leaves) == 1 or self._shows_reply(key[0]):
            keyed = self._leaf(start, end, defines=defines).fix(keyed.leaves[0].fixed)
        is_format = _FORMAT_TITLE.fullmatch(key[1]) or _STATES_FORMAT.search(key[1])
        return [keyed.fix("format" if is_format else None)]

    def _sentence(self, start: int, end: int, defines: bool) -> Node:
        whole = self._leaf(start, end, defines=defines)
        stop = start + len(self._text[start:end].rstrip(".!?。！？;；"))
        clauses = self._split(start, stop, _CLAUSE_GAP)
        if whole.fixed or len(clauses) < 2:
            return whole
        return Node(start, end, [Node(*span) for span in clauses])

    def _leaf(self, start: int, end: int, is_example: bool = False, defines: bool = False) -> Node:
        """Makes a part, and fixes it if its own words say that it has to stay."""
        node, text = Node(start, end, is_example=is_example), self._text[start:end]
        if placeholders(text):
            return node.fix("placeholder")
        if is_example:
            return node
        named = self._named(text)
        # A sentence that names one label is a rule for that label, whatever its verb.
        asks = len(named) != 1 and _ASKS_FOR_REPLY.search(text)
        states = _STATES_FORMAT.search(text)
        # In a label's definition, a word such as JSON is most often the subject of the rows.
        if self._shows_reply(text) or ((asks and states) if defines else (asks or states)):
            return node.fix("format")
        return node.fix("labels" if self._lists_labels(text, named) else None)

    def _lists_labels(self, text: str, named: set[str]) -> bool:
        """Says whether a text names a whole axis's labels, with few words between them."""
        for labels in (own for own in self._axes if len(own) > 1 and own <= named):
            spans = sorted(found.span() for x in labels if (found := self._names[x].search(text)))
            if len(labels) > 2 or all(
                after[0] - before[1] < 10 for before, after in pairwise(spans)
            ):
                return True
        return False

    def _shows_reply(self, text: str) -> bool:
        return bool(_JSON.search(text)) or any(marker in text.lower() for marker in self._markers)

    def _is_unbalanced(self, text: str) -> bool:
        """Says whether a part holds one half of a pair of brackets, fences or tags."""
        tags = [tag for tag in _TAG.finditer(text) if f"</{tag[2]}>" in self._text]
        is_open = sum(-1 if tag[1] else 1 for tag in tags) or _open_brackets(text)
        return bool(is_open or text.count("```") % 2 or text.count('"""') % 2)

    def _delimits(self, line: tuple[int, int]) -> bool:
        """Says whether a line, such as `---` or `END`, fences off a placeholder beside it."""
        text, (start, end) = self._text, line
        if not re.fullmatch(r"[\W_A-Z]+", text[start:end]) or _TAG.search(text, start, end):
            return False
        above = text[text.rfind("\n", 0, max(0, start - 1)) + 1 : start]
        below = self._next_line(end, len(text))
        is_json = text[start:end].strip() in ("{", "[")
        return not is_json and bool(placeholders([above, text[slice(*below)] if below else ""]))

    def _split(self, start: int, end: int, gap: re.Pattern[str]) -> list[tuple[int, int]]:
        gaps = [found.span() for found in gap.finditer(self._masked(start, end))]
        edges = [0, *(edge for span in gaps for edge in span), end - start]
        spans = zip(edges[::2], edges[1::2], strict=True)
        return [(start + a, start + b) for a, b in spans if a < b]

    def _masked(self, start: int, end: int) -> str:
        return _ENCLOSED.sub(lambda found: "x" * len(found[0]), self._text[start:end])

    def _named(self, text: str) -> set[str]:
        return {label for label, name in self._names.items() if name.search(text)}

    def _of(self, node: Node) -> str:
        return self._text[node.start : node.end]

    def _own_text(self, node: Node) -> str:
        """Returns a part's text, or the opening of a node that holds others."""
        return self._text[node.start : node.children[0].start if node.children else node.end]

    def _line(self, start: int, limit: int) -> tuple[int, int] | None:
        """Finds the next line that is not blank, or the rest of the one that `start` is in."""
        found = re.compile(r"[^\n]*\S").match(self._text, start, limit)
        found = found or _LINE.search(self._text, start, limit)
        return found.span() if found else None

    def _next_line(self, end: int, limit: int) -> tuple[int, int] | None:
        """Finds the line after the one that ends here, unless a blank line comes between."""
        line = self._line(end, limit)
        return line if line and self._text.count("\n", end, line[0]) == 1 else None

    def _end_of_line(self, at: int, limit: int) -> int:
        end = self._text.find("\n", at, limit)
        return len(self._text[: limit if end < 0 else end].rstrip())

    def _indent(self, line: tuple[int, int]) -> int:
        own = self._text[slice(*line)]
        return len(own) - len(own.lstrip())

    def _after_bullet(self, line: tuple[int, int]) -> int:
        bullet = _BULLET.match(self._text, *line)
        return max(bullet.end() if bullet else 0, line[0] + self._indent(line))


def _name_pattern(label: str) -> re.Pattern[str]:
    """Matches a label as a word. Only Latin letters mark a longer word, as in the guards."""
    name = "[ _-]".join(map(re.escape, re.split(r"[ _-]", label)))
    flags = "i" if len(label) > 1 else ""
    return re.compile(rf"(?<![A-Za-z0-9])(?{flags}:{name})(?![A-Za-z0-9])")


def _open_brackets(text: str) -> int:
    bare = re.sub(r'"(?:[^"\\\n]|\\.)*"', "", text)
    return sum(map(bare.count, "{[")) - sum(map(bare.count, "}]"))
