"""Runs a user's regex or JSON Schema so that it can neither hang nor reach the network."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from jsonschema import Draft202012Validator, SchemaError
from jsonschema.protocols import Validator
from jsonschema.validators import validator_for
from referencing import Registry

CPU_SECONDS = 2


@contextmanager
def cpu_limit() -> Iterator[None]:
    """Raises `TimeoutError`, also from inside `re`. Works on the main thread only.

    It counts processor time, so a busy machine does not turn a verdict into an error.
    """

    def stop(*_: object) -> None:
        raise TimeoutError(f"stopped after {CPU_SECONDS} s of processor time")

    previous = signal.signal(signal.SIGVTALRM, stop)
    signal.setitimer(signal.ITIMER_VIRTUAL, CPU_SECONDS, CPU_SECONDS)
    try:
        yield
    except BaseException as error:
        # jsonschema's Rust maps panic, past `except Exception`, where Python's stack runs out.
        if type(error).__name__ == "PanicException":
            raise RecursionError from None
        raise
    finally:
        signal.setitimer(signal.ITIMER_VIRTUAL, 0)
        signal.signal(signal.SIGVTALRM, previous)


def schema_validator(schema: Any) -> Validator:
    """Raises `ValueError` for an invalid schema."""
    try:
        Draft202012Validator.check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"not a JSON Schema: {error.message}") from None
    # The default registry fetches a `$ref` to a URL. An empty one fetches nothing.
    return validator_for(schema, Draft202012Validator)(schema, registry=Registry())


def brief(error: Exception) -> str:
    if isinstance(error, RecursionError):
        return "nested too deeply, or refers to itself without end"
    return " ".join(str(error).split())[:200] or type(error).__name__
