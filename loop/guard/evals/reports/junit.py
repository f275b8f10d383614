"""A verdict as JUnit XML."""

import re
from xml.etree import ElementTree

from loop.guard.evals.evidence.stored import EvalRun
from loop.guard.evals.reports import tables

_NOT_IN_XML = re.compile("[^\t\n\r\x20-\ud7ff\ue000-\ufffd\U00010000-\U0010ffff]")


def run_junit(run: EvalRun) -> str:
    """A test for each criterion, so that it has a failure exactly when the command fails."""
    tests = [
        junit_case(
            score.model,
            f"threshold: {score.metric}",
            None
            if score.passed
            else f"{tables.number(score.mean)} is not {tables.threshold(score)}",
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
            f"{rule.severity}: {tables.number(change.before)} became {tables.number(change.after)} "
            f"(95% interval of the change: {tables.interval(change)}); "
            f"the rule is {tables.limits(rule)}"
        )
        worse = "\n".join(
            f"{flip.case_id}: {tables.flip_scores(flip)}"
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
