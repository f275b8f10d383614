"""Runs users' regexes and JSON Schemas in a process that ends itself if one runs away.

`assertions` starts it as a script. A line of JSON comes in, with a task, its rule and some values,
and a line goes out for each value.
"""

import faulthandler
import json
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NoReturn

if TYPE_CHECKING:
    from jsonschema.protocols import Validator


# The clock's limit, as a multiple of the processor's, leaves room for a busy machine.
_CLOCK_FACTOR = 5


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not JSON")


_DECODER = json.JSONDecoder(parse_constant=_refuse_constant)


def _parsed(text: str) -> list[Any]:
    try:
        return [_DECODER.decode(text)]
    except ValueError:
        return []


def _json_candidates(output: str) -> Iterator[Any]:
    """Yields the whole output, each fenced block, and each embedded object or array that parses."""
    yield from _parsed(output)
    for block in output.split("```")[1:-1:2]:
        yield from _parsed(block.removeprefix("json"))
    for opening in re.finditer(r"[{\[]", output):
        with suppress(ValueError):
            yield _DECODER.raw_decode(output, opening.start())[0]


# Checking a schema takes a millisecond, and thousands of cases often share one.
@lru_cache(maxsize=256)
def _validator(schema_json: str) -> "Validator":
    from jsonschema import Draft202012Validator, SchemaError
    from jsonschema.validators import validator_for
    from referencing import Registry

    schema = json.loads(schema_json)
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"not a JSON Schema: {error.message}") from None
    # The default registry fetches a `$ref` to a URL. An empty one fetches nothing.
    return validator_for(schema, Draft202012Validator)(schema, registry=Registry())


def _holds_fitting_json(schema: Any, output: str) -> bool:
    return any(map(_validator(json.dumps(schema)).is_valid, _json_candidates(output)))


def _mismatch(schema: Any, value: Any) -> str | None:
    from jsonschema.exceptions import best_match

    error = best_match(_validator(json.dumps(schema)).iter_errors(value))
    return error.message[-200:] if error else None


_TASKS: dict[str, Callable[[Any, Any], object]] = {
    "check_regex": lambda pattern, _: bool(re.compile(pattern)),
    "check_schema": lambda schema, _: bool(_validator(json.dumps(schema))),
    "search": lambda pattern, output: bool(re.search(pattern, output)),
    "is_json": lambda _, output: bool(_parsed(output)),
    "holds_json": lambda _, output: any(True for _ in _json_candidates(output)),
    "holds_fitting_json": _holds_fitting_json,
    "mismatch": _mismatch,
}


@contextmanager
def _ending_after(seconds: float) -> Iterator[None]:
    """Sets two timers that end the process from outside the interpreter, even inside `re`."""
    counts_processor_time = hasattr(signal, "SIGVTALRM") and hasattr(signal, "setitimer")
    faulthandler.dump_traceback_later(seconds * _CLOCK_FACTOR, exit=True)
    if counts_processor_time:
        signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
        if counts_processor_time:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)


def _answer(task: str, rule: Any, value: Any) -> dict[str, object]:
    try:
        return {"result": _TASKS[task](rule, value)}
    except BaseException as error:  # A user's regex or schema can fail in any way at all.
        # jsonschema's Rust maps panic where Python's stack runs out.
        if type(error).__name__ in ("RecursionError", "PanicException"):
            return {"error": "nested too deeply, or refers to itself without end"}
        return {"error": " ".join(str(error).split())[:200] or type(error).__name__}


def main() -> None:
    print("ready", flush=True)
    for line in sys.stdin:
        task, rule, values, seconds = json.loads(line)
        for value in values:
            with _ending_after(seconds):
                answer = _answer(task, rule, value)
            print(json.dumps(answer), flush=True)
            if "error" in answer:
                break


if __name__ == "__main__":
    main()
