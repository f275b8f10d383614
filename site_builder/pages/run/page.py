"""Everything that one run's page shows, worked out before any HTML is written."""

import json
from dataclasses import dataclass, field, replace
from urllib.parse import quote

from markupsafe import Markup

from loop.analysis import Report, Verification, report, verify
from loop.analysis.answers import answer_sheets
from loop.analysis.verification import CANNOT_PROVE
from loop.runlog.reader import RunLog
from loop.runlog.records import SPLITS
from site_builder.charts.chart import (
    SPLIT_ROLES,
    Chart,
    Scale,
    score_chart,
    small_charts,
    timeline_of,
)
from site_builder.charts.figures import figure
from site_builder.diffs.layout import Diff, Passage, origins, prompt_diff
from site_builder.options import Options
from site_builder.pages.rendering import PlotlyBundle, fill, render_page
from site_builder.pages.run import narrative
from site_builder.pages.run.payloads import Payloads, payloads_of
from site_builder.pages.run.steps import CLASS_ROWS, MATRIX_LABELS, Step, step_of
from site_builder.pages.writeup import render_markdown
from site_builder.privacy.scrubber import without_row_text

# Bytes in the page, for all of the steps' diffs together.
_DIFFS_SHARE = 1_600_000


@dataclass
class RunPage:
    name: str
    log: RunLog
    report: Report
    verification: Verification
    options: Options
    writeup: Markup
    payloads: Payloads
    prompt_lengths: list[int]
    """As logged, before any row's text was hidden."""
    charts: list[Chart] = field(default_factory=list)
    """The scores first."""
    steps: list[Step] = field(default_factory=list)
    overall_diff: Diff | None = None
    winner: list[Passage] = field(default_factory=list)

    @property
    def published_rows(self) -> int:
        """Rows whose text, or the start of it, a reader can get from the page."""
        if self.options.no_rows:
            return 0
        if rows := self.log.metadata.rows:
            return sum(map(len, rows.values()))
        read = (failure for step in self.log.iterations for failure in step.failures_read)
        return len({failure.id for failure in read if failure.text_snippet})

    @property
    def change_scale(self) -> Scale:
        """One scale for the three splits' intervals, with zero on it."""
        ends = [end for interval in self.report.interval.values() for end in interval or ()]
        return Scale(min(-0.02, *ends) * 1.05, max(0.02, *ends) * 1.05, {})

    @property
    def left_out(self) -> list[str]:
        notes = list(self.payloads.left_out)
        if self.options.no_rows:
            notes.append("Every row's text, the proposer's requests and the log, as private.")
        diffs = [step.diff for step in self.steps if step.diff]
        if any(not block.pieces for diff in diffs for block in diff.blocks):
            notes.append("The unchanged text in long diffs.")
        if any(diff.cut_short for diff in diffs):
            notes.append("The end of the longest diffs.")
        scores = self.log.iterations[0].scores if self.steps else {}
        labels = len({label for score in scores.values() for label in score.per_class_f1})
        if labels > MATRIX_LABELS and self.log.has_predictions:
            notes.append(f"In confusion matrices, all but {MATRIX_LABELS} of the {labels} labels.")
        if labels > CLASS_ROWS:
            notes.append(f"In per-class tables, all but the {CLASS_ROWS} labels that moved most.")
        return notes

    def render(self, root: str, plotly: PlotlyBundle) -> bytes:
        """`root` leads from the page's folder to the site's."""
        return render_page(
            "run.html",
            scripts=("blobs", "player", "details", "rows", "charts") if self.steps else ("blobs",),
            plotly=plotly if self.steps else None,
            root=root,
            page=self,
            log=self.log,
            report=self.report,
            design=narrative.design(self.log, self.report),
            figures={chart.id: json.loads(figure(chart).to_json()) for chart in self.charts},
            log_url=f"{root}projects/runs/{quote(self.name, errors='replace')}.jsonl.gz",
            splits=SPLITS,
            roles=SPLIT_ROLES,
            cannot_prove=CANNOT_PROVE,
        )


def run_page(name: str, log: RunLog, options: Options) -> RunPage:
    result, verification = report(log), verify(log)
    lengths = [len(record.prompt) for record in log.iterations]
    if options.no_rows:
        log = without_row_text(log)
        result = replace(result, suspects=[replace(row, text="") for row in result.suspects])
    sheets = answer_sheets(log)
    source = options.writeup
    if source is None:
        source = fill("writeup.md", log=log, report=result)
    writeup = render_markdown(source, narrative.facts(log, result))
    payloads = Payloads() if options.no_rows else payloads_of(log, result, sheets)
    page = RunPage(name, log, result, verification, options, writeup, payloads, lengths)
    if (best := result.best_iteration) is None:
        return page
    records, timeline = log.iterations, timeline_of(log, best)
    page.charts = [score_chart(log, timeline, sheets), *small_charts(log, timeline, lengths)]
    page.steps = _within_share([step_of(log, record, sheets) for record in records])
    page.winner = origins([records[at] for at in timeline.kept])
    if best:
        page.overall_diff = prompt_diff(records[0].prompt, records[best].prompt, log.metadata)
    return page


def _within_share(steps: list[Step]) -> list[Step]:
    if sum(step.diff.size for step in steps if step.diff) <= _DIFFS_SHARE:
        return steps
    share = _DIFFS_SHARE // len(steps)
    return [replace(step, diff=step.diff and step.diff.within(share)) for step in steps]
