"""fastText's lines: a text, among whose words each `__label__name` is a label."""

import json
import re
from collections.abc import Generator

from loop.tables.source import TableSource
from loop.tables.table import Line

LABEL = re.compile(r"(?<!\S)__label__(\S*[^\s,]),?\s*")


def fasttext_lines(source: TableSource) -> Generator[Line]:
    source.hints.texts["text"] = source.hints.labels["label"] = None
    yield 0, ["text", "label"]
    for number, line in source.numbered_lines():
        parts = LABEL.split(line)
        labels = parts[1::2]
        # The data sets that come with fastText have a comma after the label.
        text = "".join(parts[::2]).strip().removeprefix(", ")
        cell = json.dumps(labels, ensure_ascii=False) if len(labels) > 1 else "".join(labels)
        yield number, [text, cell]
