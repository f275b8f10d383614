"""What in a table suggests a setting that the task lacks."""

import re
from collections import Counter
from collections.abc import Sequence

from loop.axes.cells import cell_key, split_cell
from loop.tables import Table, column_key
from loop.tables.paths import nested_value
from loop.task.spec import TaskSpec

_OWNERS = (
    "customer|user|account|author|client|patient|sender|requester|member|company|organi[sz]ation"
    "|org|tenant|session|thread|conversation|dialog(?:ue)?|document|doc|speaker|reviewer|buyer"
)
_OWNER_COLUMN = re.compile(
    rf"(?:{_OWNERS})s? ?(?:id|uuid|key|no|number|name|email|ref)?|e ?mail(?: address)?|from"
)
_OTHER_ID_COLUMN = re.compile(r".*\S (?:id|uuid)")
_LEAST_GROUPS = 3
_LEAST_SHARE_IN_GROUPS = 0.1


def names_a_group(column: str) -> bool:
    return bool(_OWNER_COLUMN.fullmatch(_spaced(column)))


def group_notices(table: Table, spec: TaskSpec) -> list[str]:
    """One customer's rows are alike, so a verdict that counts each as news is too sure."""
    if spec.group_column:
        return []
    label_names = [name for key, axis in spec.axes.items() for name in axis.columns or [key]]
    used = set(map(column_key, [*spec.texts, *label_names, spec.split_column or ""]))
    labels = len(spec.axes[spec.primary_axis].labels)
    for at, name in sorted(enumerate(table.header), key=lambda pair: not names_a_group(pair[1])):
        is_owner = names_a_group(name)
        if column_key(name) in used or not (is_owner or _OTHER_ID_COLUMN.fullmatch(_spaced(name))):
            continue
        sizes = Counter(cells[at] for _, cells in table.rows if cells[at])
        sharing = sum(size for size in sizes.values() if size > 1)
        # An id with no more values than there are labels is most often the label's own.
        is_enough = len(sizes) >= (_LEAST_GROUPS if is_owner else labels + 1)
        if is_enough and sharing >= _LEAST_SHARE_IN_GROUPS * len(table.rows):
            flag = name if re.fullmatch(r"[\w.-]+", name) else repr(name)
            return [
                f"{sharing:,} rows share their {name} with another row. If such rows are alike, "
                f"the verdict will be too sure: give `loop init --group {flag}`, or set "
                f'group_column = "{name}" in task.toml'
            ]
    return []


def label_notices(spec: TaskSpec) -> list[str]:
    notices = []
    for name, axis in spec.axes.items():
        keys = Counter(map(cell_key, axis.labels))
        if alike := [label for label in axis.labels if keys[cell_key(label)] > 1]:
            notices.append(
                f"axes.{name}.labels has {', '.join(map(repr, alike[:4]))}, which count as "
                "different labels; list one spelling of each, and the rest are read as it"
            )
        if any(isinstance(nested_value(label), dict) for label in axis.labels):
            notices.append(
                f"the labels of {name} are JSON objects; `loop init --label COL.KEY` takes one key"
            )
        elif axis.kind == "single" and (joined := joined_labels(axis.labels)):
            notices.append(
                f"{joined[0]!r} counts as one label of {name}. If it is several, give "
                '`loop init --multi COL`, or set kind = "multi" and list each label once'
            )
    return notices


def joined_labels(labels: Sequence[str]) -> list[str]:
    """Those that hold other labels, with a separator or as a list."""
    keys = set(map(cell_key, labels))
    return [
        label
        for label in labels
        if len(parts := split_cell(label)) > 1 and not keys.isdisjoint(map(cell_key, parts))
    ]


def _spaced(column: str) -> str:
    return column_key(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column))
