"""One label a row, from a scale. A near miss is still wrong, but an objective may weigh it less."""

from dataclasses import replace

from loop.axes.single import SingleAxis
from loop.metrics.counts import RowCount, Value


class OrdinalAxis(SingleAxis):
    kind = "ordinal"
    how_to_answer = "exactly one label from the ordered scale"

    def count(self, truth: Value, answer: Value | None) -> RowCount:
        row = super().count(truth, answer)
        true = row.truth[0] if row.truth else 0
        # No answer is as far off as an answer could be, so that a prompt gains nothing by it.
        farthest = max(0, len(self.labels) - 1, key=lambda end: abs(end - true))
        return replace(row, ranks=(true, row.given[0] if row.given else farthest))
