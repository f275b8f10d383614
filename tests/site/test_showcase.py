from pathlib import Path

import pytest

import loop
from loop.reports.calibration import abstention, confidences
from loop.runlog.reader import read_log
from loop.text import signed
from site_builder.pages.page import SHOWCASE_PAGES
from site_builder.pages.run.curves import confidence_of
from tests.site.runs import text_of

ROOT = Path(__file__).parents[2]
LOGS = [ROOT / "runs" / f"{name}.jsonl" for name in SHOWCASE_PAGES]


@pytest.mark.parametrize("log", LOGS, ids=SHOWCASE_PAGES)
def test_each_committed_log_verifies_whole_and_is_of_a_language_model(log):
    checked = loop.verify(log)
    assert (checked.mismatch, checked.unchecked) == (None, [])
    assert "SmolLM3-3B" in loop.report(log).headline


def test_the_showcase_is_what_the_docs_say():
    log, report = read_log(LOGS[0]), loop.report(LOGS[0])
    assert report.audit.leaks == [] and log.metadata.proposer_route == "agent"
    assert all("C" in step.scores and step.guardrails["region"] for step in log.iterations)
    assert "rows that neither prompt has as examples" in report.text
    assert log.metadata.sample is None and not log.summary.done_signal.startswith("budget")
    figures = [signed(value) for value in (report.delta["C"], *report.interval["C"])]
    for page in ("README.md", "docs/benchmarks.md"):
        assert all(figure in (ROOT / page).read_text(encoding="utf-8") for figure in figures)


def test_the_later_logs_go_on_from_the_showcases_winner_and_its_calibration_abstains():
    showcase, trimmed, calibrated = map(read_log, LOGS[:3])
    winner = showcase.classifier(showcase.best).digest
    assert trimmed.metadata.trims.digest == calibrated.metadata.calibrates.digest == winner
    assert 0 < abstention(calibrated).coverage < 1


def test_the_index_says_what_each_page_of_the_showcase_shows(build):
    site = build(*LOGS, no_rows=None)
    assert site.featured == "showcase" and not site.errors and not site.warnings
    assert site.pages[1].read_text(encoding="utf-8").count('class="about"') == len(LOGS)
    assert f"Trials {read_log(LOGS[1]).summary.proposals_tried} " in text_of(site.pages[1])
    assert "neither prompt has as examples" in text_of(site.pages[0], "#goodhart")


def test_each_threshold_reads_differently_and_answers_the_rows_that_it_says():
    log = read_log(LOGS[0])
    sure = [value for value, _ in confidences(log.metadata, log.iterations[log.best], "C")]
    thresholds = confidence_of(log).coverage.thresholds
    assert len({threshold.label for threshold in thresholds}) == len(thresholds) > 50
    assert all(sum(x >= float(each.label) for x in sure) == each.answered for each in thresholds)
