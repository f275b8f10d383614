"""A task's preview, as `init` and `check` print it."""

from loop.metrics.power import CHANGED_SHARE, MEASURABLE_ROWS
from loop.optimize.preview import Preview
from loop.present.numbers import listing
from loop.present.text_table import text_table


def columns_sentence(preview: Preview) -> str:
    columns = [*map(repr, preview.text_columns)]
    noun = "columns" if len(columns) > 1 else "column"
    return f"The text is the {noun} {listing(columns)}, and the label to tune is {preview.axis!r}."


def preview_text(preview: Preview) -> str:
    splits = preview.splits.values()
    counts = {
        label: [*(split.labels[label] for split in splits), total]
        for label, total in preview.labels.items()
    }
    rows = [*counts.items(), ("rows", [*(split.rows for split in splits), preview.rows])]
    cells = [[name, *(f"{size:,}" for size in sizes)] for name, sizes in rows]
    lines = text_table([[preview.axis, *preview.splits, "all"], *cells], right=[1, 2, 3, 4])
    if preview.small_classes:
        names = ", ".join(preview.small_classes)
        lines.append(
            f"Too small to measure, with under {MEASURABLE_ROWS} rows in a split: {names}."
        )
    lines.append(
        f"C could detect a change of about {preview.detectable_change:.2f} or more "
        f"(with 80% power, if an edit changes {CHANGED_SHARE:.0%} of its rows)."
    )
    return "\n".join(lines)
