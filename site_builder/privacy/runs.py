"""Tells whether a log is public, and makes a redacted copy of it from a list of allowed fields."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

from loop.metrics.objectives import DEFAULT_MEASURE
from loop.reports.findings import spending_of
from loop.reports.leaks import LeakAudit, audit_leaks
from loop.reports.summary import Report, report
from loop.reports.verification import Verification
from loop.runlog import records, setup
from loop.runlog.comparisons import Comparison
from loop.runlog.reader import RunLog
from loop.runlog.records import Row, RunMetadata
from loop.runlog.setup import Record
from site_builder.privacy.scrubber import PageWords, SourceText

# Logs before this format cannot say that they are public.
_FIRST_FORMAT_THAT_SAYS = 3
# Each bundled task has a digest of all its texts, and one of the texts of C. These digests
# hold under any seed, and for no table with a row of the user's own.
_BUNDLED_TEXTS = {
    # defense-news
    "5d010813ef3820eb177ad1896284ecb0eca5cfad46c5e75b076628f142c2c1aa",
    "a4ed7717b019ee4525126100d5de0e81805582f20191fd509928ef964c6eadc3",
    # defense-news-public
    "e7f01e66479136369f3ec878650ef3a2559d7955e0f0d600baae36a388bbdf73",
    "903413c022ec78634dc961a0cab64ce4bc127ee9ac1fc08f72f46865e03fe435",
    # banking77
    "3c47aea433c023838a1ced0642347c30fa7b75ec2c5151abf24cbad40456f5fe",
    "a0c8e3a0ea3ad8dca38d6c23368b8ad76cf99baa7d5d5b0c9a64176c9ccde72e",
}
_BUDGETS = "iteration_cap token_budget cost_budget"
_SCORE = f"{DEFAULT_MEASURE} accuracy per_class_f1 unanswered"
# Each record lists its fields under their treatment. Any other field gets its default.
#   shown: as logged       note: less any passage or code of a row       prose: masked, or emptied
#   alias: replaced by a number                                          blank: emptied
ALLOWED: dict[type[Record], dict[str, str]] = {
    records.RunMetadata: {
        "shown": f"""{_BUDGETS} type format_version timestamp mock seed target plateau policy
            candidates proposal_attempts feedback_rows max_prompt_chars split_hashes axes rows
            objective held_out sample proposer_route text_columns ancestors public run_id
            target_is_default calibrate calibrates trims
            examples swap tuned_on min_accuracy
            unused_labels a_sample rules promises_floors new_labels""",
        "alias": "start_examples",
        "note": "optimizer task model proposer proposer_note model_note test_note credit",
        "prose": "start_prompt",
    },
    records.Ancestor: {
        "shown": "run_id best_iteration prompts_scored_on_c corrected added verdict delta score",
        "note": "log",
    },
    setup.AxisSettings: {"shown": "role labels kind values", "prose": "frozen_block"},
    setup.ObjectiveSettings: {"shown": "name label beta floors"},
    records.Row: {"shown": "labels weight", "alias": "id group", "blank": "text"},
    records.Iteration: {
        "shown": """cut type iteration parent scores predictions unanswered failures_read guardrails
            confusion_stats rejected_proposals tokens_spent cost seconds row_evaluations
            other_parents calibration probabilities answers_are_sampled flips optimizer_score
            replies_reused second_requests dropped tie_break rows_listed""",
        "note": "served_models",
        "alias": "examples",
        "prose": "prompt parts agent_rationale edit_summary",
    },
    records.SearchRules: {
        "shown": """training_bytes most_examples example_choice fresh_failures b_stages breaks_ties
            stops_within_noise"""
    },
    records.Drop: {"shown": "against predictions score score_to_beat"},
    records.TieBreak: {"shown": "within probability chars"},
    records.Probe: {"shown": "type iteration parent predictions", "alias": "ids"},
    records.Score: {"shown": _SCORE},
    records.SplitScore: {"shown": f"{_SCORE} objective floor_shortfall tracked"},
    records.Unanswered: {"shown": "split", "alias": "id", "note": "cause"},
    records.Failure: {"shown": "true_label predicted_label", "alias": "id"},
    records.Rejection: {"shown": "stage", "prose": "edit_summary", "blank": "reason"},
    records.ProposalRequest: {"shown": "type iteration", "blank": "request"},
    records.OutsideProposal: {"shown": "type iteration"},
    records.RunResumed: {"shown": f"{_BUDGETS} type timestamp"},
    records.Trial: {
        "shown": "type iteration predictions score",
        "prose": "prompt",
        "alias": "examples",
        "blank": "feedback",
    },
    records.HeldOutPass: {
        "shown": """predictions score guardrails unanswered row_evaluations probabilities
            answers_are_sampled flips replies_reused second_requests""",
        "note": "served_models",
    },
    records.Flip: {"shown": "split answers", "alias": "id"},
    records.Calibration: {"shown": "method temperature bias min_confidence"},
    records.CalibratedRun: {
        "shown": "run_id iteration digest start_score min_accuracy",
        "note": "log",
    },
    records.Trim: {"shown": "digest margin parts"},
    records.Part: {"shown": "start end breaks fixed", "alias": "example"},
    records.Cut: {"shown": "parts accepted chars tokens_per_row cost_per_thousand"},
    setup.Swap: {"shown": "columns labels"},
    setup.TunedOn: {"shown": "is_complete"},
    records.RunSummary: {
        "shown": """type best_iteration final_iteration held_out total_tokens_spent total_cost
            proposals_tried rejected_proposals winner_is_declared""",
        "note": "done_signal model_changed",
    },
}


def is_public(metadata: RunMetadata | Comparison, rows: Sequence[Row]) -> bool:
    if metadata.public or metadata.format_version >= _FIRST_FORMAT_THAT_SAYS:
        return metadata.public
    if any(row.fields or row.notes or row.group for row in rows):
        return False
    texts = json.dumps(sorted({row.text for row in rows}))
    return hashlib.sha256(texts.encode()).hexdigest() in _BUNDLED_TEXTS


class PrivateRun:
    """A redacted run. Its `log` keeps labels and answers, so that every count can be made."""

    def __init__(self, log: RunLog, words: PageWords) -> None:
        self._whole, self._words = log, words
        self._aliases: dict[str, str] = {}
        self._treatments: dict[str, Callable[[str], str]] = {
            "note": words.note,
            "prose": words.prose,
            "alias": self._alias,
            "blank": _blank,
        }
        copies = {line: self._copy(record) for line, record in log.records.items()}
        self.log = replace(log, metadata=copies[min(copies)], records=copies)

    def report(self, verification: Verification) -> Report:
        """Build the report from the redacted log. The audit and the cost come from the original."""
        result = report(self.log, self._words.verification(verification))
        best = result.best_iteration or 0
        audit = result.audit and audit_leaks(self._whole, best)
        return replace(
            result,
            audit=audit and self._audit(audit),
            price=result.price and spending_of(self._whole, best),
        )

    def _audit(self, audit: LeakAudit) -> LeakAudit:
        def renamed(findings: list[Any], *fields: str) -> list[Any]:
            return [
                replace(found, **{name: self._alias(getattr(found, name)) for name in fields})
                for found in findings
            ]

        return LeakAudit(
            requests_checked=audit.requests_checked,
            requests_missing=audit.requests_missing,
            leaks=renamed(audit.leaks, "id"),
            coincidences=renamed(audit.coincidences, "id"),
            duplicates=renamed(audit.duplicates, "id", "other_id"),
            copies=renamed(audit.copies, "id"),
        )

    def _alias(self, name: str) -> str:
        return self._aliases.setdefault(name, f"#{len(self._aliases) + 1}")

    def _copy(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: self._copy(part) for key, part in value.items()}
        if isinstance(value, list):
            return [self._copy(part) for part in value]
        if not isinstance(value, Record):
            return value
        fields: dict[str, Any] = {}
        for treatment, names in ALLOWED.get(type(value), {}).items():
            for name in names.split():
                logged = getattr(value, name)
                fields[name] = (
                    self._copy(logged)
                    if treatment == "shown"
                    else _each(logged, self._treatments[treatment])
                )
        return type(value).model_construct(**fields)


def source_text(log: RunLog) -> SourceText:
    metadata = log.metadata
    rejections = [x for r in log.records.values() for x in getattr(r, "rejected_proposals", [])]
    proposed = [rejection.edit_summary for rejection in rejections]
    proposed += [trial.prompt for trial in log.every(records.Trial)]
    for step in log.iterations[1:]:
        proposed += [step.prompt, step.agent_rationale, step.edit_summary]
    labels = {label for axis in metadata.axes.values() for label in axis.labels}
    labels.update(
        x for step in log.iterations for s in step.scores.values() for x in s.per_class_f1
    )
    return SourceText(
        texts=[*_private_texts(log), *metadata.tuned_on.known_texts],
        ids=list(_identifiers(log)),
        labels=[*labels, *metadata.axes],
        start_prompt=metadata.start_prompt,
        is_start_tuned=bool(
            metadata.ancestors
            or metadata.calibrates
            or (metadata.tuned_on.has_rows and not metadata.optimizer)
        ),
        proposed=list(filter(None, proposed)),
        has_tuned_rows=bool(metadata.rows)
        and metadata.tuned_on.is_complete
        and not metadata.tuned_on.fingerprints,
    )


def _each(value: Any, treat: Callable[[str], str]) -> Any:
    """Apply a treatment to a text, or to each text in a list or a mapping."""
    if isinstance(value, dict):
        return {name: treat(text) for name, text in value.items()}
    if isinstance(value, list):
        return [treat(text) for text in value]
    return None if value is None else treat(value)


def _blank(_: str) -> str:
    return ""


def _rows(log: RunLog) -> Iterator[records.Row | records.Failure]:
    """Yield the log's rows or, if it has none, the mistakes that the proposer read."""
    for split in (log.metadata.rows or {}).values():
        yield from split
    if not log.metadata.rows:
        yield from (failure for step in log.iterations for failure in step.failures_read)


def _private_texts(log: RunLog) -> Iterator[str]:
    for row in _rows(log):
        if isinstance(row, records.Row):
            yield from filter(None, [*(row.fields.values() or [row.text]), row.notes, row.group])
        else:
            yield row.text_snippet or ""


def _identifiers(log: RunLog) -> set[str]:
    groups = (row.group for row in _rows(log) if isinstance(row, records.Row))
    return {row.id for row in _rows(log)}.union(filter(None, groups))
