"""As much of a task's file as its log tells, so that more rows can be read in the same way."""

from loop.runlog.records import RunMetadata
from loop.task.spec import AxisSpec, DataSpec, ObjectiveSpec, Source, TaskSpec


def logged_spec(metadata: RunMetadata) -> TaskSpec:
    columns = metadata.columns
    axes = {
        name: AxisSpec.model_construct(
            **dict(axis),
            columns=columns.labels.get(name, []),
            separator=columns.separators.get(name),
            names=columns.names.get(name, {}),
            one_hot=name in columns.one_hot,
        )
        for name, axis in metadata.axes.items()
    }
    return TaskSpec.model_construct(
        name=metadata.task or "task",
        text_column=next(iter(columns.texts), "text"),
        text_columns=metadata.text_columns,
        id_column=columns.id,
        notes_column=columns.notes,
        group_column=columns.group,
        time_column=columns.time,
        split_column=columns.split,
        data=DataSpec(
            train=Source(path="-"),
            test_note=metadata.test_note,
            credit=metadata.credit,
            public=metadata.public,
        ),
        objective=ObjectiveSpec(**dict(metadata.objective)),
        axes=axes,
    )
