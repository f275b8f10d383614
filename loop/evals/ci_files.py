"""Writes a verdict, or the error in its place, as the JUnit XML and the Markdown that CI reads."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from loop.errors import LoopError
from loop.evals.evidence.stored import EvalRun
from loop.evals.summary import (
    EvalSummary,
    flip_scores,
    interval,
    limits,
    number,
    run_summary,
    summary_as_markdown,
    threshold,
)
from loop.outputs import OutputKind, check_output, write_file

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")

_JUNIT_OPENING = re.compile(
    rb'<\?xml [^>]*>\s*<testsuites>\s*<testsuite [^>]*>\s*<testcase classname="[^"]*" '
    rb'name="(threshold: |thresholds"|evidence")'
)
_MARKDOWN_OPENING = re.compile(
    rb"## ((PASS|FAIL|WARNING|NOT_EVALUATED): .*\s+- [` ]*Run: |(ERROR|UNSUPPORTED): no verdict\s)"
)
_JUNIT = OutputKind("an eval's JUnit report", lambda held: bool(_JUNIT_OPENING.match(held)))
_MARKDOWN = OutputKind("an eval's summary", lambda held: bool(_MARKDOWN_OPENING.match(held)))


def run_junit(run: EvalRun) -> str:
    """Makes a test of each criterion, so that one fails exactly when the command fails."""
    tests = [
        junit_case(
            score.model,
            f"threshold: {score.metric}",
            None if score.passed else f"{number(score.mean)} is not {threshold(score)}",
        )
        for score in run.scorecard
        if score.passed is not None
    ]
    if not tests:
        tests.append(junit_case(run.suite_id, "thresholds", "the suite has no thresholds"))
    if run.cost_budget is not None:
        over = f"{run.total_cost} USD is over the budget of {run.cost_budget} USD"
        failure = over if "cost_budget" in run.failed_criteria else None
        tests.append(junit_case(run.suite_id, "cost_budget", failure))
    return junit_document(run.suite_id, tests + _rule_tests(run))


def error_junit(reason: str) -> str:
    return junit_document("loop", [junit_case("loop", "evidence", reason, tag="error")])


def _rule_tests(run: EvalRun) -> list[ElementTree.Element]:
    if run.regression is None:
        return []
    tests = []
    for rule in run.regression.rules:
        change = rule.change
        failure = (
            f"{rule.severity}: {number(change.before)} became {number(change.after)} "
            f"(95% interval of the change: {interval(change)}); "
            f"the rule is {limits(rule)}"
        )
        worse = "\n".join(
            f"{flip.case_id}: {flip_scores(flip)}"
            for flip in run.regression.flips
            if flip.worse and flip.model == rule.model and rule.metric in flip.scores
        )
        tests.append(
            junit_case(rule.model, f"rule: {rule.metric}", None if rule.passed else failure, worse)
        )
    return tests


def junit_case(
    group: str, name: str, failure: str | None, detail: str = "", tag: str = "failure"
) -> ElementTree.Element:
    test = ElementTree.Element("testcase", classname=group, name=name)
    if failure:
        ElementTree.SubElement(test, tag, message=failure).text = detail or failure
    return test


def junit_document(name: str, tests: list[ElementTree.Element]) -> str:
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", name=name, tests=str(len(tests)))
    suite.extend(tests)
    for tag in ("failure", "error"):
        suite.set(f"{tag}s", str(len(suite.findall(f"testcase/{tag}"))))
    ElementTree.indent(root)
    body = _NOT_IN_XML.sub("\ufffd", ElementTree.tostring(root, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'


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

    def write(self, junit_text: str, summary: EvalSummary) -> None:
        if self.junit:
            write_file(self.junit, junit_text, replaces=_JUNIT)
        if self.markdown:
            _write_summary(self.markdown, summary)

    def write_verdict(self, run: EvalRun) -> None:
        if self.junit or self.markdown:
            self.write(run_junit(run), run_summary(run))

    def write_error(self, status: str, reason: str) -> None:
        """Writes the error to the files, so that CI cannot read the report of an earlier pass."""
        summary = EvalSummary(status, "no verdict", reason.splitlines())
        self.write(error_junit(reason), summary)


def _write_summary(path: Path, summary: EvalSummary) -> None:
    text = summary_as_markdown(summary)
    if not _is_job_summary(path):
        write_file(path, text, replaces=_MARKDOWN)
        return
    with path.open("a", encoding="utf-8", errors="backslashreplace") as file:
        file.write(f"\n{text}" if file.tell() else text)


def _is_job_summary(path: Path) -> bool:
    """Tells whether this is GitHub's summary file, to which every command of a step appends."""
    return str(path) == os.environ.get("GITHUB_STEP_SUMMARY")
