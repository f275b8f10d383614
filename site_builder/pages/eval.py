"""An eval run's page: its verdict, scorecard, prompt, cases, and flips against the baseline."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loop.guard.evals.evidence.changes import Flip, RuleResult
from loop.guard.evals.evidence.results import FlakyCase, MetricScore
from loop.guard.evals.reports.page import (
    CaseResult,
    EvalRun,
    as_text,
    eval_headline,
    is_weak,
    load_run,
)
from loop.present import numbers
from site_builder.diffs.layout import Diff, prompt_diff
from site_builder.pages.page import Listing, Page, shortened
from site_builder.privacy.evals import EvalWords
from site_builder.privacy.levels import Privacy
from site_builder.privacy.review import words_to_review

_MOST_CASES, _MOST_FLIPS, _MOST_TRIALS = 1000, 200, 5


@dataclass(frozen=True)
class CaseView:
    title: str
    scores: dict[str, str]
    texts: dict[str, str]
    """The inputs first."""
    is_bad: bool = False


@dataclass(frozen=True)
class EvalView:
    facts: dict[str, str]
    scorecard: list[MetricScore]
    baseline: str | None
    rules: list[RuleResult]
    flipped_worse: int
    flipped_better: int
    not_compared: int
    """Cases that only one of the two runs has."""
    flips: list[CaseView]
    flaky: list[CaseView]
    cases: list[CaseView]
    """Those that would miss a threshold first."""
    prompt: str | None
    diff: Diff | None
    digests: dict[str, str]
    left_out: list[str]


def eval_page(name: str, path: Path, privacy: Privacy) -> Page:
    run = load_run(path)
    words = EvalWords(run, privacy, prompt_text(run.template))
    cases = len({case.case_id for case in run.cases})
    budget = "" if run.cost_budget is None else f" of {numbers.dollars(run.cost_budget)} allowed"
    facts = {
        "Models": ", ".join(map(words.name, run.models)),
        "Cases": f"{cases:,}, with {numbers.count(run.trials, 'trial')} each",
        "Cost": numbers.dollars(run.total_cost) + budget,
    }
    suite = words.name(run.name)
    return Page(
        Listing(name, "Eval runs", run.verdict, eval_headline(run), suite, run.started_at, facts),
        "eval.html",
        _view(run, words, facts, privacy),
        scripts=("search", "prompts", "cases"),
        published_rows=0 if privacy.hides_rows else cases,
        needs_review=words_to_review(name, words.scrubber),
    )


def prompt_text(template: Any) -> str:
    """A prompt is text, a list of messages, or a mapping of named parts."""
    if isinstance(template, list):
        return "\n\n".join(map(prompt_text, template))
    if not isinstance(template, dict):
        return as_text(template)
    if template.keys() == {"role", "content"}:
        template = {template["role"]: template["content"]}
    if template.get("type") == "text" and "text" in template:
        return prompt_text(template["text"])
    return "\n\n".join(f"[{name}]\n{prompt_text(part).rstrip()}" for name, part in template.items())


def _view(run: EvalRun, words: EvalWords, facts: dict[str, str], privacy: Privacy) -> EvalView:
    regression = run.regression
    flips = regression.flips if regression else []
    prompt = words.prompt(prompt_text(run.template))
    baseline = regression.baseline_template if regression else None
    earlier = None if baseline is None else words.prompt(prompt_text(baseline))
    cases = _CaseViews(run, words)
    weak_first = sorted(run.cases, key=lambda case: not is_weak(run, case))
    revision = {"revision": words.name(run.source_revision)} if run.source_revision else {}
    return EvalView(
        facts=facts | {"Adapter": words.name(f"{run.adapter_id} {run.adapter_version}")},
        scorecard=run.scorecard,
        baseline=words.name(regression.baseline) if regression else None,
        rules=regression.rules if regression else [],
        flipped_worse=sum(flip.worse for flip in flips),
        flipped_better=sum(not flip.worse for flip in flips),
        not_compared=len({*regression.only_in_run, *regression.only_in_baseline})
        if regression
        else 0,
        flips=[cases.flip(flip) for flip in flips[:_MOST_FLIPS]],
        flaky=[cases.flaky(case) for case in run.flaky[:_MOST_FLIPS]],
        cases=[cases.result(case) for case in weak_first[:_MOST_CASES]],
        prompt=prompt,
        diff=None if prompt is None or earlier is None else prompt_diff(earlier, prompt),
        digests={"run": run.run_digest} | run.digests | revision,
        left_out=_left_out(run, len(flips), privacy),
    )


class _CaseViews:
    def __init__(self, run: EvalRun, words: EvalWords) -> None:
        self._run, self._words = run, words
        self._inputs = {case.case_id: case.inputs for case in run.cases}

    def result(self, case: CaseResult) -> CaseView:
        outputs: dict[str, Any] = {"expected": case.expected} if case.expected else {}
        outputs |= {f"trial {trial.number}": trial.output for trial in case.trials[:_MOST_TRIALS]}
        means = {metric: f"{mean:.4g}" for metric, mean in case.means.items()}
        return self._view(case, means, outputs, is_weak(self._run, case))

    def flip(self, flip: Flip) -> CaseView:
        scores = {metric: f"{old:g} → {new:g}" for metric, (old, new) in flip.scores.items()}
        return self._view(
            flip, scores, {"baseline": flip.before, "this run": flip.after}, flip.worse
        )

    def flaky(self, case: FlakyCase) -> CaseView:
        scores = {
            name: ", ".join(f"{s:.3g}" for s in by_trial) for name, by_trial in case.scores.items()
        }
        return self._view(case, scores, {}, is_bad=False)

    def _view(
        self,
        case: CaseResult | Flip | FlakyCase,
        scores: dict[str, str],
        outputs: dict[str, Any],
        is_bad: bool,
    ) -> CaseView:
        model = f" · {self._words.name(case.model)}" if len(self._run.models) > 1 else ""
        texts = self._words.case_data(self._inputs[case.case_id] | outputs)
        shown = {name: shortened(text) for name, text in texts.items()}
        return CaseView(self._words.case_id(case.case_id) + model, scores, shown, is_bad)


def _left_out(run: EvalRun, flips: int, privacy: Privacy) -> list[str]:
    notes = [
        f"All but {most:,} of the {numbers.count(total, noun)}."
        for total, most, noun in (
            (len(run.cases), _MOST_CASES, "case result"),
            (flips, _MOST_FLIPS, "flip"),
            (len(run.flaky), _MOST_FLIPS, "flaky case"),
            (run.trials, _MOST_TRIALS, "trial"),
        )
        if total > most
    ]
    if privacy.hides_rows:
        notes.append("Every case's id, inputs, expected outputs and outputs: private.")
    return notes + (["The prompt: private."] if privacy.hides_prompts else [])
