"""This module translates the unversioned logs of San Lee's defense-news-classifier."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from loop.runlog.records import SPLITS

Fields = dict[str, Any]


@dataclass(frozen=True)
class Dialect:
    name: str
    translate: Callable[[Fields], Fields]
    subject: str = "prompt"
    """The run tuned this, which is a singular noun."""


def dialect_of(first: Fields) -> Dialect:
    if "format_version" in first or "rows" in first:
        return NATIVE
    return SETTINGS_LOOP if "record" in first else PROMPT_LOOP


def _from_prompt_loop(fields: Fields) -> Fields:
    if fields.get("type") == "run_metadata":
        return fields | {"mock": fields.get("dry_run", False)}
    if fields.get("type") != "iteration":
        return fields
    unanswered, region = fields.get("unclassified") or {}, fields.get("region_guardrail")
    return fields | {
        # This loop always edits its latest prompt.
        "parent": fields["iteration"] - 1 if fields["iteration"] else None,
        "scores": {
            split: score | {"unanswered": unanswered.get(split), "tracked": _domain(score)}
            for split, score in fields["scores"].items()
            if split in SPLITS
        },
        "failures_read": [_failure(failure) for failure in fields.get("failures_read") or []],
        "guardrails": {"region": region} if region else {},
    }


def _domain(score: Fields) -> Fields:
    if score.get("domain_macro_f1") is None:
        return {}
    accuracy = score.get("domain_accuracy")
    return {"domain": {"macro_f1": score["domain_macro_f1"], "accuracy": accuracy}}


def _failure(failure: Any) -> Fields:
    fields = failure if isinstance(failure, dict) else {"id": failure}
    return fields | {"id": str(fields["id"])}


def _from_settings_loop(fields: Fields) -> Fields:
    fields = fields | {"type": fields.get("record")}
    if fields["type"] == "run_metadata":
        return fields | {
            # This log's `model` is the one that proposed the settings.
            "model": "an unnamed classical model",
            "proposer": fields["model"],
            "start_prompt": _settings_text(fields["start_experiment"]),
            "token_budget": fields.get("budget"),
            "target": fields.get("target_f1"),
            "plateau": fields.get("plateau_n"),
            "mock": fields.get("dry_run", False),
            "model_note": "This run tuned a classical model's settings, not a prompt. Each score "
            "is the mean over the log's axes.",
        }
    if fields["type"] == "iteration":
        return _settings_iteration(fields)
    if fields["type"] == "run_summary":
        start, best = fields["baseline_scores"], fields["best_scores"]
        return fields | {
            "final_iteration": fields["iterations"] - 1,
            "total_tokens_spent": fields.get("tokens_spent"),
            "delta_macro_f1": {s: best[s]["macro_f1"] - start[s]["macro_f1"] for s in SPLITS},
        }
    return fields


def _settings_iteration(fields: Fields) -> Fields:
    is_baseline = fields["iteration"] == 0
    return fields | {
        "prompt": _settings_text(fields["experiment"]),
        "scores": {
            split: {
                "macro_f1": score["macro_f1"],
                "tracked": {axis: part for axis, part in score.items() if isinstance(part, dict)},
            }
            for split, score in fields["scores"].items()
        },
        "failures_read": [_failure(failure) for failure in fields.get("failures_read") or []],
        # These counts describe the iteration itself, not what its proposer read.
        "confusion_stats": {},
        "agent_rationale": None if is_baseline else fields.get("agent_rationale"),
        "edit_summary": None if is_baseline else fields.get("edit_summary"),
    }


def _settings_text(experiment: Fields) -> str:
    """Writes a line for each setting, and for each item of a list, so that edits diff well."""
    return "".join(
        f"{name}: {json.dumps(item, ensure_ascii=False)}\n"
        for name, value in experiment.items()
        for item in (value if isinstance(value, list) else [value])
    )


NATIVE = Dialect("a loop-replay log", dict)
PROMPT_LOOP = Dialect("an unversioned prompt log", _from_prompt_loop)
SETTINGS_LOOP = Dialect("an unversioned settings log", _from_settings_loop, "configuration")
