"""A verdict, or the error in its place, as the files that CI reads."""

import os
import re
from dataclasses import dataclass
from pathlib import Path

from loop.errors import LoopError
from loop.guard.evals.evidence.stored import EvalRun
from loop.guard.evals.reports import junit, layout, tables
from loop.outputs import OutputKind, check_output, write_file

_JUNIT_OPENING = re.compile(
    rb'<\?xml [^>]*>\s*<testsuites>\s*<testsuite [^>]*>\s*<testcase classname="[^"]*" '
    rb'name="(threshold: |thresholds"|evidence")'
)
_MARKDOWN_OPENING = re.compile(
    rb"## ((PASS|FAIL|WARNING|NOT_EVALUATED): .*\s+- [` ]*Run: |(ERROR|UNSUPPORTED): no verdict\s)"
)
_JUNIT = OutputKind("an eval's JUnit report", lambda held: bool(_JUNIT_OPENING.match(held)))
_MARKDOWN = OutputKind("an eval's summary", lambda held: bool(_MARKDOWN_OPENING.match(held)))


@dataclass(frozen=True)
class CiFiles:
    junit: Path | None
    markdown: Path | None

    def check(self) -> None:
        if self.junit and self.junit == self.markdown and not self.junit.is_char_device():
            raise LoopError(f"--junit and --markdown both name {self.junit}")
        if self.junit:
            check_output(self.junit, replaces=_JUNIT)
        if self.markdown and not _is_job_summary(self.markdown):
            check_output(self.markdown, replaces=_MARKDOWN)

    def write(self, junit_text: str, summary: layout.EvalSummary) -> None:
        if self.junit:
            write_file(self.junit, junit_text, replaces=_JUNIT)
        if self.markdown:
            _write_summary(self.markdown, summary)

    def write_verdict(self, run: EvalRun) -> None:
        if self.junit or self.markdown:
            self.write(junit.run_junit(run), tables.run_summary(run))

    def write_error(self, status: str, reason: str) -> None:
        """So that no report of an earlier pass is left for CI to read."""
        summary = layout.EvalSummary(status, "no verdict", reason.splitlines())
        self.write(junit.error_junit(reason), summary)


def _write_summary(path: Path, summary: layout.EvalSummary) -> None:
    text = layout.summary_as_markdown(summary)
    if not _is_job_summary(path):
        write_file(path, text, replaces=_MARKDOWN)
        return
    with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(f"\n{text}" if file.tell() else text)


def _is_job_summary(path: Path) -> bool:
    """GitHub's file, to which every command of a step appends."""
    return str(path) == os.environ.get("GITHUB_STEP_SUMMARY")
