"""A recheck as the JUnit and Markdown files that CI reads. Neither quotes a row."""

from loop.guard.evals.reports.files import CiFiles
from loop.guard.evals.reports.junit import junit_case, junit_document
from loop.guard.evals.reports.layout import EvalSummary, SummaryTable
from loop.present.names import floor_name
from loop.present.versus import VersusResult, variant_table
from loop.runlog.comparisons import ComparisonMetadata


def write_reports(files: CiFiles, metadata: ComparisonMetadata, result: VersusResult) -> None:
    """There is a test for the drop and for each floor, so one fails exactly when it exits 2."""
    objective, subject = metadata.open_objective(), metadata.a.source
    drop = result.headline if result.verdict == "worse" else None
    tests = [junit_case(subject, f"threshold: no drop in {objective.title}", drop)]
    for name in (floor_name(*floor) for floor in objective.floors):
        failure = f"it misses {name}" if name in result.missed_floors else None
        tests.append(junit_case(subject, f"threshold: {name}", failure))
    header, *rows = variant_table(result, objective.title)
    summary = EvalSummary(
        "pass" if result.held else "fail",
        f"recheck of {subject}",
        [f"Run: {result.log.name}", result.headline, *result.notes],
        [SummaryTable("Scores", header, rows)],
    )
    files.write(junit_document("recheck", tests), summary)
