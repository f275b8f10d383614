"""Finds what may be read otherwise than it was meant, such as YAML's unquoted `no` and `010`."""

from collections.abc import Callable, Iterator
from typing import Any

from loop.guard.evals.checks.assertions import TAKE_TEXT
from loop.guard.evals.inputs.documents import Document
from loop.guard.evals.inputs.problems import Problem
from loop.placeholders import as_text


def misread_assertion(assertion: Document) -> Iterator[Problem]:
    """It would look for text that nobody wrote, so this is an error."""
    fields = assertion.value if isinstance(assertion.value, dict) else {}
    takes_text = str(fields.get("type")).removeprefix("not-") in TAKE_TEXT
    if takes_text and not isinstance(fields.get("value", {}), dict):
        yield from _misread(assertion.part("value"), str)


def misread_keywords(evaluator: Document) -> Iterator[Problem]:
    if "keywords" in evaluator.value.get("config", {}):
        yield from _misread(evaluator.part("config", "keywords"), str)


def misread_data(part: Document) -> Iterator[Problem]:
    """An input or a label may be meant as a number or a boolean, so this is a warning."""
    return _misread(part, as_text)


def misread_enums(schema: Document) -> Iterator[Problem]:
    for key, child in schema.children():
        yield from misread_data(child) if key == "enum" else misread_enums(child)


def guessed_encodings(*documents: Document) -> Iterator[Problem]:
    for document in documents:
        if not document.encoding.startswith("utf"):
            cause = f"read as {document.encoding}; if its letters look wrong, save it as UTF-8"
            yield Problem(document.path, 1, (), cause)


def _misread(part: Document, as_used: Callable[[Any], str]) -> Iterator[Problem]:
    if isinstance(part.value, dict | list):
        for _, child in part.children():
            yield from _misread(child, as_used)
    elif not isinstance(part.value, str):
        written, used = part.as_written(), as_used(part.value)
        if written is not None and written != used:
            what = written or "an empty value"
            yield part.problem(f"YAML reads {what} as {used}; quote it if it is text")
