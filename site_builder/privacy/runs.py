"""A private copy of a run's log, made only of the fields that are listed here."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

from loop.analysis.leaks import Audit
from loop.analysis.verification import Mismatch, Verification
from loop.runlog import records
from loop.runlog.reader import RunLog
from loop.runlog.records import Record
from site_builder.privacy.levels import Privacy
from site_builder.privacy.scrubber import Scrubber

_BUDGETS = "iteration_cap token_budget cost_budget"
_SCORE = "macro_f1 accuracy per_class_f1 unanswered"
# By record: the fields under each treatment. Any other field gets its default.
#   shown: as logged.                 note: less any passage or code of a row.
#   prose: less names, too.           row_id: replaced by the row's place.        blank: emptied.
ALLOWED: dict[type[Record], dict[str, str]] = {
    records.RunMetadata: {
        "shown": f"""{_BUDGETS} type format_version timestamp mock seed target plateau policy
            candidates proposal_attempts feedback_rows max_prompt_chars split_hashes axes rows""",
        "note": "task model proposer model_note test_note credit",
        "prose": "start_prompt",
    },
    records.Axis: {"shown": "role labels frozen_block"},
    records.Row: {"shown": "labels", "row_id": "id", "blank": "text"},
    records.Iteration: {
        "shown": """type iteration parent scores predictions failures_read confusion_stats
            rejected_proposals tokens_spent cost seconds row_evaluations guardrails""",
        "prose": "prompt agent_rationale edit_summary",
    },
    records.Score: {"shown": _SCORE},
    records.SplitScore: {"shown": f"{_SCORE} tracked"},
    records.Failure: {"shown": "true_label predicted_label", "row_id": "id"},
    records.Rejection: {"shown": "stage", "prose": "edit_summary", "blank": "reason"},
    records.RunResumed: {"shown": f"{_BUDGETS} type timestamp"},
    records.RunSummary: {
        "shown": """type best_iteration final_iteration total_tokens_spent total_cost
            proposals_tried rejected_proposals""",
        "note": "done_signal",
    },
}


class PrivateRun:
    """Keeps labels and answers, so that every count can still be made from `log`."""

    def __init__(self, log: RunLog, privacy: Privacy) -> None:
        metadata = log.metadata
        self._places = {row.id: f"#{place}" for place, row in enumerate(_rows(log), start=1)}
        labels = [label for axis in metadata.axes.values() for label in axis.labels]
        self.scrubber = Scrubber(
            _private_texts(log), self._places, [*labels, *metadata.axes], metadata.start_prompt
        )
        self._treatments: dict[str, Callable[[Any], Any]] = {
            "shown": self._copy,
            "note": self.scrubber.note,
            "prose": _blank if privacy.hides_prompts else self.scrubber.prose,
            "row_id": self._places.get,
            "blank": _blank,
        }
        copies = {line: self._copy(record) for line, record in log.records.items()}
        self.log = replace(log, metadata=copies[min(copies)], records=copies)

    def audit(self, audit: Audit) -> Audit:
        """The audit of the whole log, which needs the rows' text, with no row's id."""

        def renamed(findings: list[Any], *fields: str) -> list[Any]:
            return [
                replace(found, **{name: self._places[getattr(found, name)] for name in fields})
                for found in findings
            ]

        return Audit(
            requests_checked=audit.requests_checked,
            requests_missing=audit.requests_missing,
            leaks=renamed(audit.leaks, "id"),
            coincidences=renamed(audit.coincidences, "id"),
            duplicates=renamed(audit.duplicates, "id", "other_id"),
            copies=renamed(audit.copies, "id"),
        )

    def verification(self, verification: Verification) -> Verification:
        """Says where the log is wrong, without quoting it."""
        mismatch = verification.mismatch
        if mismatch:
            field = mismatch.field.partition(".")[0]
            mismatch = Mismatch(mismatch.line, field, "it does not follow from the rest")
        return Verification(mismatch, verification.checked, verification.unchecked)

    def _copy(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._copy(part) for key, part in value.items()}
        if isinstance(value, list):
            return [self._copy(part) for part in value]
        if not isinstance(value, Record):
            return value
        fields: dict[str, Any] = {}
        for treatment, names in ALLOWED[type(value)].items():
            for name in names.split():
                logged = getattr(value, name)
                fields[name] = None if logged is None else self._treatments[treatment](logged)
        return type(value).model_construct(**fields)


def _blank(_: str) -> str:
    return ""


def _rows(log: RunLog) -> Iterator[records.Row | records.Failure]:
    """A log without rows still names those that the proposer read."""
    for split in (log.metadata.rows or {}).values():
        yield from split
    if not log.metadata.rows:
        yield from (failure for step in log.iterations for failure in step.failures_read)


def _private_texts(log: RunLog) -> Iterator[str]:
    for row in _rows(log):
        yield row.text if isinstance(row, records.Row) else row.text_snippet or ""
