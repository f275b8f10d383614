"""Examples as lines of text, for a model, a request or an export that has no earlier turns."""

import json
from collections.abc import Sequence

from loop.axes.axis import shown
from loop.runlog.records import Row
from loop.runlog.setup import ClassifierSetup


def with_examples_as_text(setup: ClassifierSetup, prompt: str, examples: Sequence[Row]) -> str:
    if not examples:
        return prompt
    axes, lines = setup.open_axes(), ["Examples:"]
    for row in examples:
        labels = "; ".join(shown(row.labels[name]) for name in axes if name in row.labels)
        lines.append(
            f"{json.dumps(without_placeholders(row.text), ensure_ascii=False)} -> {labels}"
        )
    block = "\n".join(lines)
    return f"{block}\n\n{prompt}" if setup.prompt_is_message else f"{prompt}\n\n{block}\n"


def without_placeholders(text: str) -> str:
    """An example's braces must not be filled in, here or in an exported request."""
    return text.replace("{{", "{ {")
