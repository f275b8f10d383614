"""A run's findings with the words that go with them: what `loop report` gives."""

from dataclasses import dataclass, field
from typing import Any

from loop.analysis.findings import Findings, findings_of
from loop.present import wording
from loop.present.cautions import cautions
from loop.present.next_steps import next_command
from loop.present.terminal import report_lines
from loop.runlog.reader import RunLog


@dataclass(frozen=True, kw_only=True)
class Report(Findings):
    headline: str
    notes: list[str]
    """Everything to read beside the headline: the log's state first, and the cautions last."""
    cautions: list[str]
    next_command: str | None = None
    """What to do about a run that has no verdict."""
    text: str = field(default="", repr=False)
    """The whole report, as `loop report` prints it."""

    def to_dict(self) -> dict[str, Any]:
        return {"verdict": self.verdict, "headline": self.headline} | super().to_dict()


def report(log: RunLog) -> Report:
    findings = findings_of(log)
    warnings = cautions(log, findings)
    notes = [
        *([wording.altered_sentence(log, m)] if (m := findings.verification.mismatch) else []),
        *wording.state_notes(log),
        *([wording.SHARED_FLAW] if _c_lags(findings) else []),
        *filter(None, [wording.ancestry_sentence(findings)]),
        *warnings,
    ]
    headline = wording.headline(log, findings.verdict, findings.splits.get("C"))
    command = next_command(log, findings.verdict)
    text = "\n".join(
        report_lines(log, findings, headline, notes + [f"Next: {command}"] * bool(command))
    )
    return Report(
        **vars(findings),
        headline=headline,
        notes=notes,
        cautions=warnings,
        next_command=command,
        text=text,
    )


def _c_lags(findings: Findings) -> bool:
    a, b, c = findings.delta.values()
    if a is None or b is None or c is None:
        return False
    return min(a, b) > 0 and findings.verdict != "improved" and c < min(a, b) / 2
