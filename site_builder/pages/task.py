"""What a log's classifier does, in a line."""

from collections.abc import Sequence

from loop.present.numbers import count, listing
from loop.runlog.setup import ClassifierSetup

# Labels are named in full up to this many characters.
_LABELS_NAMED = 90
_TASKS = {
    "single": "Sorting {items} by {axis}: {labels}",
    "multi": "Tagging {items} by {axis}, with any of: {labels}",
    "ordinal": "Grading {items} on a scale of {axis}: {labels}",
}


def task_sentence(setup: ClassifierSetup) -> str:
    """Needs a primary axis."""
    axis, columns = setup.open_primary_axis(), setup.text_columns
    items = f"rows of {listing(columns, 3)}" if len(columns) > 1 else "texts"
    name, labels = axis.name.replace("_", " "), labels_in_words(axis.labels)
    return _TASKS[axis.kind].format(items=items, axis=name, labels=labels)


def labels_in_words(labels: Sequence[str]) -> str:
    if len(", ".join(labels)) <= _LABELS_NAMED:
        return _either(labels)
    examples = [label for label in labels[:2] if len(label) <= _LABELS_NAMED / 2]
    return count(len(labels), "label") + (f", such as {_either(examples)}" if examples else "")


def every_label(setup: ClassifierSetup) -> list[str]:
    return [label for axis in setup.axes.values() for label in axis.labels]


def _either(choices: Sequence[str]) -> str:
    return " or ".join(filter(None, [", ".join(choices[:-1]), *choices[-1:]]))
