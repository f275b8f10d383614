"""Builds an eval run's page: its verdict, scorecard, prompt, cases and flips."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from loop.evals.evidence.results import CaseResult, FlakyCase, FlippedCase, MetricScore, RuleResult
from loop.evals.evidence.stored import EvalRun
from loop.evals.gate import eval_headline, is_weak, load_run
from loop.evals.summary import limits, number, provenance_sentences, threshold
from loop.placeholders import as_text
from loop.text import count, dollars
from site_builder.diffs.layout import Diff, prompt_diff
from site_builder.pages.page import (
    Listing,
    Page,
    PageSummary,
    Share,
    SiteContext,
    quotable,
    shortened,
)
from site_builder.privacy import Privacy
from site_builder.privacy.scrubber import PageWords, SourceText

_MOST_CASES, _MOST_FLIPS, _MOST_TRIALS, _MOST_MISSES = 1000, 200, 5, 3
_LABEL = re.compile(r"[^\s@\d]{1,60}")


@dataclass(frozen=True)
class CaseView:
    title: str
    scores: dict[str, str]
    texts: dict[str, str]
    """The inputs come before the outputs."""
    is_bad: bool = False


@dataclass(frozen=True)
class EvalView:
    facts: dict[str, str]
    missed: list[str]
    labels: list[str]
    scorecard: list[MetricScore]
    baseline: str | None
    rules: list[RuleResult]
    flipped_worse: int
    flipped_better: int
    not_compared: int
    """This many cases are in only one of the two runs."""
    flips: list[CaseView]
    flaky: list[CaseView]
    cases: list[CaseView]
    """The cases that would miss a threshold come first."""
    prompt: str | None
    diff: Diff | None
    digests: dict[str, str]
    provenance: list[str]
    left_out: list[str]


def eval_page(name: str, path: Path, site: SiteContext) -> Page:
    run = load_run(path)
    public = run.is_public
    words = site.words(_source_text(run), public)
    cases = len({case.case_id for case in run.cases})
    budget = "" if run.cost_budget is None else f" of {dollars(run.cost_budget)} allowed"
    missed = _missed(run, words)
    facts = {
        "Models": ", ".join(map(words.note, run.models)),
        "Cases": f"{cases:,}, with {count(run.trials, 'trial')} each",
        "Cost": dollars(run.total_cost) + budget,
    }
    suite, headline, view = (
        words.note(run.name),
        eval_headline(run),
        _view(run, words, facts, missed),
    )
    if missed:
        more = f"; and {len(missed) - _MOST_MISSES} more" if missed[_MOST_MISSES:] else ""
        facts = {"Missed": "; ".join(missed[:_MOST_MISSES]) + more} | facts
    listing = Listing(name, "Eval runs", run.verdict, headline, suite, run.started_at, facts)
    summary = PageSummary(
        listing,
        words.privacy,
        public,
        published_rows=0 if words.privacy.hides_rows else cases,
        needs_review=words.needs_review(name),
    )
    measured = {
        "model": facts["Models"],
        "rows": f"{cases:,}",
        "cost": dollars(run.total_cost),
    }
    return Page(
        summary,
        "eval.html",
        view,
        Share(suite, headline, run.verdict, facts=facts),
        scripts=("search", "prompts", "cases"),
        placeholders=quotable(listing, measured),
    )


def _missed(run: EvalRun, words: PageWords) -> list[str]:
    """Name each threshold, rule and budget that the run missed, with its figures."""

    def named(result: MetricScore | RuleResult) -> str:
        return result.metric + (f" on {words.note(result.model)}" if run.models[1:] else "")

    missed = [
        f"{named(score)} is {number(score.mean)} (threshold: {threshold(score)})"
        for score in run.scorecard
        if score.passed is False
    ]
    missed += [
        f"{named(rule)} went from {number(rule.change.before)} to {number(rule.change.after)} "
        f"(rule: {limits(rule)})"
        for rule in (run.regression.rules if run.regression else [])
        if not rule.passed
    ]
    if "cost_budget" in run.failed_criteria:
        missed.append(f"the cost is {dollars(run.total_cost)} (budget: {dollars(run.cost_budget)})")
    return missed


def eval_texts(path: Path) -> list[SourceText]:
    return [_source_text(load_run(path))]


def _source_text(run: EvalRun) -> SourceText:
    """Collect an eval's texts. Its prompt may have been tuned on rows that are not among them."""
    labels = _labels(run)
    inputs = [text for case in run.cases for text in _strings(case.inputs)]
    outputs = {text for case in run.cases for text in _strings(case.expected)}
    outputs.update(trial.output for case in run.cases for trial in case.trials)
    ids = [case.case_id for case in run.cases]
    return SourceText([*inputs, *(outputs - labels)], ids, list(labels))


def _labels(run: EvalRun) -> set[str]:
    """Guess an eval's labels: the expected outputs of one word that several cases share."""
    expected = {case.case_id: case.expected for case in run.cases}
    uses = Counter(text for each in expected.values() for text in _strings(each))
    return {text for text, cases in uses.items() if cases > 1 and _LABEL.fullmatch(text)}


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from _strings(part)
    else:
        yield as_text(value)


def prompt_text(template: Any) -> str:
    """Flatten a prompt, which is text, a list of messages, or a mapping of named parts."""
    if isinstance(template, list):
        return "\n\n".join(map(prompt_text, template))
    if not isinstance(template, dict):
        return as_text(template)
    if template.keys() == {"role", "content"}:
        template = {template["role"]: template["content"]}
    if template.get("type") == "text" and "text" in template:
        return prompt_text(template["text"])
    return "\n\n".join(f"[{name}]\n{prompt_text(part).rstrip()}" for name, part in template.items())


def _view(run: EvalRun, words: PageWords, facts: dict[str, str], missed: list[str]) -> EvalView:
    regression = run.regression
    flips = regression.flips if regression else []
    prompt = words.prose(prompt_text(run.template))
    baseline = regression.baseline_template if regression else None
    earlier = None if baseline is None else words.prose(prompt_text(baseline))
    cases = _CaseViews(run, words)
    weak_first = sorted(run.cases, key=lambda case: not is_weak(run, case))
    revision = {"revision": words.note(run.source_revision)} if run.source_revision else {}
    return EvalView(
        facts=facts | {"Adapter": words.note(f"{run.adapter_id} {run.adapter_version}")},
        missed=missed,
        labels=sorted(_labels(run)),
        scorecard=run.scorecard,
        baseline=words.note(regression.baseline) if regression else None,
        rules=regression.rules if regression else [],
        flipped_worse=sum(flip.worse for flip in flips),
        flipped_better=sum(not flip.worse for flip in flips),
        not_compared=len({*regression.only_in_run, *regression.only_in_baseline})
        if regression
        else 0,
        flips=[cases.flip(flip) for flip in flips[:_MOST_FLIPS]],
        flaky=[cases.flaky(case) for case in run.flaky[:_MOST_FLIPS]],
        cases=[cases.result(case) for case in weak_first[:_MOST_CASES]],
        prompt=None if words.privacy.hides_prompts else prompt,
        diff=None if earlier is None else prompt_diff(earlier, prompt, labels=_labels(run)),
        digests={"run": run.run_digest} | run.digests | revision,
        provenance=[*map(words.note, provenance_sentences(run))],
        left_out=_left_out(run, len(flips), words.privacy),
    )


class _CaseViews:
    def __init__(self, run: EvalRun, words: PageWords) -> None:
        self._run, self._words = run, words
        self._cases = {case.case_id: case for case in run.cases}
        self._aliases = {name: f"case {at}" for at, name in enumerate(self._cases, start=1)}

    def result(self, case: CaseResult) -> CaseView:
        outputs = {f"trial {trial.number}": trial.output for trial in case.trials[:_MOST_TRIALS]}
        means = {metric: f"{mean:.4g}" for metric, mean in case.means.items()}
        return self._view(case, means, outputs, is_weak(self._run, case))

    def flip(self, flip: FlippedCase) -> CaseView:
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
        case: CaseResult | FlippedCase | FlakyCase,
        scores: dict[str, str],
        outputs: dict[str, Any],
        is_bad: bool,
    ) -> CaseView:
        model = f" · {self._words.note(case.model)}" if len(self._run.models) > 1 else ""
        given = self._cases[case.case_id]
        expected = {"expected": given.expected} if given.expected else {}
        outputs = {} if self._run.secrets_written else outputs
        texts = self._words.if_public(given.inputs | expected | outputs) or {}
        shown = {name: shortened(as_text(text)) for name, text in texts.items()}
        title = self._words.if_public(case.case_id) or self._aliases[case.case_id]
        return CaseView(title + model, scores, shown, is_bad)


def _left_out(run: EvalRun, flips: int, privacy: Privacy) -> list[str]:
    notes = [
        f"All but {most:,} of the {count(total, noun)}."
        for total, most, noun in (
            (len(run.cases), _MOST_CASES, "case result"),
            (flips, _MOST_FLIPS, "flip"),
            (len(run.flaky), _MOST_FLIPS, "flaky case"),
            (run.trials, _MOST_TRIALS, "trial"),
        )
        if total > most
    ]
    if run.secrets_written:
        notes.append("The outputs, since the adapter wrote a secret into its files.")
    if privacy.hides_rows:
        notes.append("Every case's id, inputs, expected outputs and outputs: private.")
    return notes + (["The prompt: private."] if privacy.hides_prompts else [])
