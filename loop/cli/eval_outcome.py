"""How an eval command ends: what it prints, the files it writes for CI, and its exit code."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import NoReturn

import typer

from loop.cli.console import print_json, say, warn
from loop.errors import LoopError
from loop.evals.evidence.stored import EvalRun
from loop.evals.reports import layout, machine, tables
from loop.evals.running.adapter import AdapterCrashed
from loop.evals.running.runner import NoAdapter

INVALID, NOT_PASSED = 1, 2


@dataclass(frozen=True)
class Outcome:
    as_json: bool
    junit: Path | None = None
    markdown: Path | None = None

    def finish(self, run: EvalRun) -> NoReturn:
        report = tables.run_report(run)
        if self.as_json:
            print_json(machine.run_json(run))
        else:
            say(layout.as_text(report))
        self._write(machine.run_junit(run), report)
        raise typer.Exit(0 if run.verdict == "pass" else NOT_PASSED)

    @contextmanager
    def reporting_errors(self) -> Iterator[None]:
        """An error reaches CI's files too, so that no report of an earlier pass is left there."""
        try:
            yield
        except (LoopError, OSError) as error:
            status = "unsupported" if isinstance(error, NoAdapter) else "error"
            warn(f"{status}: {error}")
            if self.as_json:
                print_json({"status": status, "reason": str(error)})
            report = layout.Report(status, "no verdict", str(error).splitlines())
            self._write(machine.error_junit(str(error)), report)
            not_run = isinstance(error, NoAdapter | AdapterCrashed)
            raise typer.Exit(NOT_PASSED if not_run else INVALID) from None

    def _write(self, junit: str, report: layout.Report) -> None:
        for path, text in ((self.junit, junit), (self.markdown, layout.as_markdown(report))):
            if path:
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8", errors="backslashreplace")
