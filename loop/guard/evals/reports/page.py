"""Stored eval runs, as the site sees them."""

from loop.guard.evals.evidence.results import CaseResult, misses
from loop.guard.evals.evidence.stored import EvalRun, is_run_folder
from loop.guard.evals.gating.record import load_run
from loop.guard.evals.reports.tables import provenance_sentences
from loop.placeholders import as_text
from loop.present.numbers import count

__all__ = [
    "CaseResult",
    "EvalRun",
    "as_text",
    "eval_headline",
    "is_run_folder",
    "is_weak",
    "load_run",
    "provenance_sentences",
]

_OPENINGS = {
    "pass": "The eval passed",
    "fail": "The eval failed",
    "warning": "The eval ended in a warning",
    "not_evaluated": "The eval has no verdict",
}


def eval_headline(run: EvalRun) -> str:
    checks = [score.passed for score in run.scorecard if score.passed is not None]
    findings = [_tally(checks, "threshold") if checks else "has no threshold"]
    if "cost_budget" in run.failed_criteria:
        findings.append("went over its cost budget")
    if run.regression and run.regression.rules:
        rules = _tally([rule.passed for rule in run.regression.rules], "rule")
        findings.append(f"{rules} against the baseline")
    return f"{_OPENINGS[run.verdict]}: it {', and '.join(findings)}."


def is_weak(run: EvalRun, case: CaseResult) -> bool:
    """Whether this case, taken alone, misses one of the suite's thresholds."""
    return any(misses(case, score) for score in run.scorecard)


def _tally(passed: list[bool], noun: str) -> str:
    if len(passed) == 1:
        return f"{'met' if passed[0] else 'missed'} its {noun}"
    total = count(len(passed), noun)
    return f"met all {total}" if all(passed) else f"missed {passed.count(False)} of {total}"
