"""A verdict, or the error in its place, as the files that CI reads."""

from dataclasses import dataclass
from pathlib import Path

from loop.guard.evals.evidence.stored import EvalRun
from loop.guard.evals.reports import junit, layout, tables


@dataclass(frozen=True)
class CiFiles:
    junit: Path | None
    markdown: Path | None

    def write_verdict(self, run: EvalRun) -> None:
        if self.junit:
            _write(self.junit, junit.run_junit(run))
        if self.markdown:
            _write(self.markdown, layout.summary_as_markdown(tables.run_summary(run)))

    def write_error(self, status: str, reason: str) -> None:
        """So that no report of an earlier pass is left for CI to read."""
        if self.junit:
            _write(self.junit, junit.error_junit(reason))
        if self.markdown:
            summary = layout.EvalSummary(status, "no verdict", reason.splitlines())
            _write(self.markdown, layout.summary_as_markdown(summary))


def _write(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, encoding="utf-8", errors="backslashreplace")
