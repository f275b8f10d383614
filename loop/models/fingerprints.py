"""Tells one function from another of the same name, such as two lambdas."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import CodeType
from typing import Any


def function_fingerprint(function: Callable[..., Any]) -> str:
    """Of its own code. The values that it closes over and the code that it calls are not in it."""
    while isinstance(function, partial):
        function = function.func
    function = getattr(function, "__wrapped__", function)
    code = getattr(function, "__code__", None)
    with suppress(AttributeError):
        code = code or type(function).__call__.__code__
    described = _described(code) if code else type(function).__qualname__
    return hashlib.sha256(repr(described).encode(errors="replace")).hexdigest()[:16]


def _described(value: object) -> object:
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, [*map(_described, value.co_consts)]
    # A set's order differs from one process to the next.
    return sorted(map(repr, value)) if isinstance(value, frozenset) else value
