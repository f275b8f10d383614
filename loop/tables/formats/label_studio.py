"""A task of a Label Studio export, as a column for each field of its data and for each control."""

import json
from collections import Counter
from typing import Any

from loop.tables.source import TableSource
from loop.tables.table import Record

# All that a task has before it is imported, when it is a row of an unlabelled pool.
_IMPORTED_KEYS = frozenset({"id", "data", "meta", "predictions"})


def with_task_columns(source: TableSource, number: int, task: Record) -> Record:
    """Any other record is returned as it is."""
    if "annotation_id" in task:  # The JSON-MIN export is flat, but for several choices.
        return {name: _without_wrapper(value) for name, value in task.items()}
    data, annotations = task.get("data"), task.get("annotations", task.get("completions"))
    if isinstance(data, dict) and _IMPORTED_KEYS.issuperset(task):
        return task | {name: value for name, value in data.items() if name not in task}
    if not isinstance(data, dict) or not isinstance(annotations, list):
        return task
    labels = _agreed_labels(source, number, _objects(annotations))
    texts = {name: value for name, value in data.items() if isinstance(value, str)}
    source.hints.labels.update(dict.fromkeys(labels))
    source.hints.texts.update({name: None for name in texts if name not in task})
    # A field that is named as a control holds an older label. `data.NAME` still gives it.
    own = {name: value for name, value in data.items() if name not in source.hints.labels}
    return task | {name: value for name, value in (own | labels).items() if name not in task}


def _agreed_labels(source: TableSource, number: int, annotations: list[Record]) -> Record:
    """The annotation marked as ground truth, or else the commonest answer to each control."""
    made = [each for each in annotations if not each.get("was_cancelled")]
    answers = [*map(_answers, [each for each in made if each.get("ground_truth")] or made)]
    if not answers:
        source.mark_unlabelled(number)
    labels: Record = {}
    for control in dict.fromkeys(name for answer in answers for name in answer):
        votes = Counter(answer.get(control, ()) for answer in answers).most_common(2)
        chosen, most = votes[0]
        if len(votes) > 1 and votes[1][1] == most:
            source.notice(f"the annotations of row {number} are tied on {control}")
            source.mark_unlabelled(number, control)
            chosen = ()
        labels[control] = list(chosen) if len(chosen) > 1 else "".join(chosen)
    return labels


def _answers(annotation: Record) -> dict[str, tuple[str, ...]]:
    """By control. A span or a box labels only part of a text, and so is no answer."""
    answers = {}
    for result in _objects(annotation.get("result")):
        kind, value = result.get("type", "choices"), result.get("value")
        if kind not in ("choices", "taxonomy", "rating", "number") or not isinstance(value, dict):
            continue
        if "start" not in value and (given := value.get(kind)) is not None:
            items = given if isinstance(given, list) else [given]
            answers[str(result.get("from_name", kind))] = tuple(sorted(map(_label, items)))
    return answers


def _label(item: Any) -> str:
    if isinstance(item, list):  # A taxonomy's path.
        return " > ".join(map(str, item))
    return str(item) if isinstance(item, str) else json.dumps(item)


def _objects(value: Any) -> list[Record]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _without_wrapper(value: Any) -> Any:
    return value["choices"] if isinstance(value, dict) and [*value] == ["choices"] else value
