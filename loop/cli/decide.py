"""This module prints for the commands that judge a log, compare classifiers and ship one."""

import json
import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from loop.cli.builder import NOT_PASSED, AsJson, Call, Commands
from loop.cli.console import print_json, print_logged, print_result, say, say_verbatim, warn
from loop.cli.display import Display, program, quoted, watched
from loop.errors import LoopError
from loop.options import AnyPath, Argument, Option

if TYPE_CHECKING:
    from loop import CalibrationResult, LabelledPile, RerunResult, Verification, VersusResult

commands = Commands()


@commands.add("report", "report")
def report(call: Call[Any], as_json: AsJson = False) -> None:
    result, log = call(), call.keywords["log"]
    if result.verification.mismatch:
        warn(f"warning: {log} fails `loop verify` at {result.verification.mismatch}")
    if suspects := call.keywords.get("suspects"):
        warn(f"Wrote {len(result.suspects):,} suspect labels to {suspects}")
    if as_json and (line := getattr(result, "torn_line", None)):
        warn(f"warning: {log}, line {line}: torn, and left out")
    print_result(result, as_json)


@commands.add("verify", "verify")
def verify(call: Call["Verification"], as_json: AsJson = False) -> None:
    from loop.reports.kinds import verification_text

    verification, log = call(), call.keywords["log"]
    if as_json:
        print_json(verification.to_dict())
    if verification.mismatch:
        raise LoopError(f"{log}, {verification.mismatch}")
    if not as_json:
        say(verification_text(log, verification))


@commands.add("export", "export")
def export(call: Call[str]) -> None:
    exported = call(on_event=lambda event: warn(f"warning: {event.message}"))
    if call.keywords["format"] == "promptops":
        say(exported)
    elif "out" not in call.keywords:
        say_verbatim(exported)


@commands.add("calibrate", "calibrate")
def calibrate(call: Call["CalibrationResult"], as_json: AsJson = False) -> None:
    result = call()
    print_logged(result, as_json)
    if not as_json:
        say(f"Next: {program()} label ROWS.csv --with {quoted(result.log)} --out labelled.csv")


@commands.add("versus", "versus")
@commands.add("settle", "settle")
def compare(call: Call[Any], as_json: AsJson = False) -> None:
    with watched(aside=True) as display:
        result = call(on_event=display)
    print_logged(result, as_json)


@commands.add("rerun", "rerun")
def rerun(call: Call["RerunResult"], as_json: AsJson = False) -> None:
    """It exits 2 if more answers differ than the model's own sampling explains."""
    with watched(aside=True) as display:
        result = call(on_event=display)
    print_result(result, as_json)
    if not result.ok:
        raise typer.Exit(NOT_PASSED)


@commands.add("recheck", "recheck")
def recheck(call: Call["VersusResult"], as_json: AsJson = False) -> None:
    """It exits 0 if the result held, 2 after a drop or a missed floor, and 1 on an error."""
    with watched(aside=True) as display:
        result = call(on_event=display)
    print_logged(result, as_json)
    if not result.held:
        raise typer.Exit(NOT_PASSED)


@commands.add("label", "label")
def label(
    call: Call["LabelledPile"],
    out: Annotated[AnyPath, Option("A new .csv, .tsv, .jsonl, .json or .xlsx.", "FILE")],
    as_json: AsJson = False,
) -> None:
    with watched(aside=True) as display:
        result = call(out=out, on_event=display)
    print_result(result, as_json)


@commands.add("classify", "classify")
def classify(
    call: Call[Any],
    texts: Annotated[
        list[str],
        Argument("The texts, each quoted. Give several columns as a JSON object.", "TEXT..."),
    ],
    prompt: Annotated[AnyPath | None, Option("The prompt. Default: the task's.", "FILE")] = None,
) -> None:
    """It takes several texts, and prints a line of JSON for each."""
    from loop.ship.label import classify_all

    for text in filter(_names_a_file, texts):
        raise LoopError(
            f"{text} is a file's name, and classify takes texts. For its rows: "
            f"{program()} label {quoted(Path(text))} --with LOG --out FILE"
        )
    file = Path(prompt) if prompt else None
    for answer in classify_all(texts, file, on_event=Display(), **call.keywords):
        say(json.dumps(answer, ensure_ascii=False))


def _names_a_file(text: str) -> bool:
    """A table's name counts even where it is mistyped, and any other only if the file is there."""
    is_table = re.fullmatch(r"[^\s:]+\.(csv|tsv|jsonl?|xlsx|parquet)(\.gz)?", text, re.IGNORECASE)
    return bool(is_table) or ("." in text and os.path.isfile(text))  # noqa: PTH113
