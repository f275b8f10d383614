"""This module plans a comparison: its two variants, and rows that neither was tuned on."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated

from loop.errors import LoopError
from loop.inference.seen_rows import Exposure, drop_seen_rows
from loop.options import AnyPath, Option
from loop.runlog.comparisons import ComparisonMetadata, Recheck, Variant
from loop.runlog.derived import now, split_hash
from loop.runlog.records import Row
from loop.runlog.setup import ClassifierSetup, ObjectiveSettings
from loop.tables.reading import read_table
from loop.task.rows import labelled_rows
from loop.task.spec import TaskSpec
from loop.task.splits import shuffled

Margin = Annotated[float | None, Option("The largest drop that still counts as `not_worse`.", "F")]


@dataclass
class Planner:
    """A planner gathers a comparison's rows, and what its variants have seen, into a
    first record.
    """

    spec: TaskSpec
    setup: ClassifierSetup
    notices: list[str]
    rows: list[Row] = field(default_factory=list)
    """These start as the task's own test rows, and lose those that a variant has seen."""
    exposure: Exposure = field(default_factory=Exposure)
    has_new_rows: bool = False
    unused_labels: list[str] = field(default_factory=list)
    """No row of the task has these labels, as far as that is known."""

    def test_on(self, test: AnyPath) -> None:
        """Takes the labelled rows of a file in place of the task's own."""
        spec, table = self.spec, read_table(Path(test), self.spec.texts)
        self.notices += table.notices
        if spec.id_column and table.find(spec.id_column) is None:
            spec = spec.model_copy(update={"id_column": None})
        rows = labelled_rows(table, spec, self.setup, self.notices, is_test=True)
        if not (sampled := [row for row in rows if not row.is_from_sheet]):
            raise LoopError(
                f"{table.path} is a sheet of `loop settle`, whose rows were chosen by where two "
                "prompts differ, so a score on them means nothing. Give it to `loop settle LOG "
                "--labels`, or train on it with `loop run --from LOG --add`"
            )
        self.rows, self.has_new_rows = shuffled(sampled, ""), True

    def leave_out(self, exposure: Exposure, name: str, remedy: str) -> None:
        """Drops the rows that the variant of this name has seen. `remedy` says how to
        get others.
        """
        shown = Exposure.shown_by("", self.setup.request)
        self.rows = drop_seen_rows(self.rows, exposure | shown, name, remedy, self.notices)
        self.exposure |= exposure

    def first_record(
        self, variants: Sequence[Variant], margin: float | None, recheck: Recheck | None = None
    ) -> ComparisonMetadata:
        spec, (a, b) = self.spec, variants
        return ComparisonMetadata(
            **dict(self.setup.without_rows()),
            run_id=uuid.uuid4().hex,
            timestamp=now(),
            task=spec.name,
            public=spec.data.public and self.exposure.is_public and not self.has_new_rows,
            tuned_on=self.exposure.record,
            unused_labels=self.unused_labels,
            columns=spec.source_columns,
            objective=ObjectiveSettings(**dict(spec.objective)),
            credit=None if self.has_new_rows else spec.data.credit,
            test_note=None if self.has_new_rows else spec.data.test_note,
            notices=list(dict.fromkeys(self.notices)),
            a=a,
            b=b,
            margin=margin,
            rows_hash=split_hash(self.rows),
            rows=self.rows,
            recheck=recheck,
        )


def checked_rows(rows: int) -> int:
    if rows < 1:
        raise LoopError(f"--rows is at least 1, and not {rows}")
    return rows


def checked_margin(margin: float | None) -> float | None:
    if margin is not None and not 0 <= margin < 1:
        raise LoopError(f"the margin is in the objective's units, such as 0.02, and not {margin}")
    return margin or None
