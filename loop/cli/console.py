"""Results go to stdout, and progress and warnings to stderr. Text is never read as markup."""

import json
import re
import sys
from typing import Any

from rich.console import Console

out = Console(markup=False, highlight=False, emoji=False, soft_wrap=True)
err = Console(markup=False, highlight=False, emoji=False, soft_wrap=True, stderr=True)


def plain(text: str) -> str:
    """Replaces the control characters in users' and models' text, which a terminal would obey."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", "\ufffd", text)


def say(text: str = "") -> None:
    out.print(plain(text))


def say_verbatim(text: str) -> None:
    """Writes byte for byte into a pipe or a file, since a program will take the text as it is."""
    if out.is_terminal or not hasattr(sys.stdout, "buffer"):
        say(text)
    else:
        sys.stdout.buffer.write(text.encode())


def warn(text: str) -> None:
    err.print(plain(text))


def print_json(value: Any) -> None:
    print(json.dumps(value, ensure_ascii=False, allow_nan=False, indent=2))


def print_result(result: Any, as_json: bool) -> None:
    """Prints a result's `text`, or its JSON."""
    if as_json:
        print_json(result.to_dict())
    else:
        say(result.text)


def print_logged(result: Any, as_json: bool) -> None:
    """Prints a result that has a `text`, and then the name of the `log` that holds it."""
    print_result(result, as_json)
    if not as_json:
        say(f"Log: {result.log}")
