"""An eval run's page: its verdict, scorecard, cases, and flips against the baseline."""

from dataclasses import dataclass

from loop.analysis.wording import count
from loop.evals.reports.page import CaseResult, EvalRun, as_text, eval_headline, is_weak
from site_builder.options import Options
from site_builder.pages.rendering import render_page
from site_builder.privacy.scrubber import Scrubber

# With each text cut to `_CHARS`, these keep the page to a few megabytes.
_MOST_CASES, _MOST_FLIPS, _MOST_TRIALS, _CHARS = 1000, 200, 5, 500


@dataclass(frozen=True)
class EvalEntry:
    name: str
    suite: str
    models: list[str]
    started: str
    verdict: str
    headline: str


def eval_entry(name: str, run: EvalRun) -> EvalEntry:
    return EvalEntry(name, run.name, run.models, run.started_at, run.verdict, eval_headline(run))


def case_count(run: EvalRun) -> int:
    return len({case.case_id for case in run.cases})


def render_eval(name: str, run: EvalRun, options: Options) -> bytes:
    weak = {id(case) for case in run.cases if is_weak(run, case)}
    cases = sorted(run.cases, key=lambda case: id(case) not in weak)[:_MOST_CASES]
    flips = run.regression.flips if run.regression else []
    prompt = as_text(run.template)
    if options.no_rows:
        prompt = Scrubber(text for case in run.cases for text in _inputs(case))(prompt)
    return render_page(
        "eval.html",
        scripts=("cases",),
        root="../../",
        name=name,
        run=run,
        options=options,
        headline=eval_headline(run),
        prompt=prompt,
        case_count=case_count(run),
        cases=[(case, id(case) in weak) for case in cases],
        weak_count=len(weak),
        flips=flips[:_MOST_FLIPS],
        flaky=run.flaky[:_MOST_FLIPS],
        inputs={case.case_id: "\n".join(_inputs(case)) for case in run.cases},
        most_trials=_MOST_TRIALS,
        shown=lambda value: _cut(as_text(value)),
        left_out=_left_out(run, len(flips), options),
    )


def _inputs(case: CaseResult) -> list[str]:
    return [as_text(value) for value in case.inputs.values()]


def _cut(text: str) -> str:
    return text if len(text) <= _CHARS else f"{text[:_CHARS]}… ({len(text):,} characters in all)"


def _left_out(run: EvalRun, flips: int, options: Options) -> list[str]:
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
    private = ["Every case's inputs, expected outputs and outputs, as private."]
    return notes + (private if options.no_rows else [])
