"""What the providers' SDKs have in common: their settings, and their HTTP client's failures."""

import json
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, Any

import httpx2
from pydantic import BeforeValidator, Field

from loop.errors import LoopError
from loop.models.failures import ServiceFault, failure_of, quotable

TIMEOUT = httpx2.Timeout(600, connect=10)

# Servers leave a count out, or send null, where they mean none.
Count = Annotated[int, BeforeValidator(lambda count: count or 0), Field(ge=0, lt=2**40)]


def header_setting(name: str) -> str:
    """The value of a variable that is sent in a header, or `""`."""
    value = os.environ.get(name, "").strip()
    allowed = r"\r\n\t -~" if name.endswith("_HEADERS") else " -~"
    if odd := re.search(f"[^{allowed}]", value):
        raise LoopError(
            f"{name} has the character {odd[0]!a} at position {odd.start() + 1}, which cannot be "
            "sent. Look for a curly quote or a space that was pasted with it"
        )
    return value


def check_base_url(name: str) -> None:
    if (value := os.environ.get(name)) is None:
        return
    try:
        url = httpx2.URL(value)
    except httpx2.InvalidURL as error:
        raise LoopError(f"{name} is not a valid URL: {quotable(str(error))}") from None
    if url.scheme not in ("http", "https") or not url.host:
        raise LoopError(f"{name} must start with http:// or https:// and a host")
    if (url.port or 0) not in range(2**16):
        raise LoopError(f"{name} is not a valid URL: there is no port {url.port}")


@contextmanager
def proxy_errors() -> Iterator[None]:
    """Goes round the making of an SDK's client, which reads the proxy and TLS variables."""
    try:
        yield
    except (httpx2.InvalidURL, ValueError, ImportError) as error:
        raise LoopError(
            f"cannot use the proxy in HTTP_PROXY, HTTPS_PROXY or ALL_PROXY: {quotable(str(error))}"
        ) from None


@contextmanager
def call_errors(sdk_error: type[Exception]) -> Iterator[None]:
    """Turns what an SDK raises into a `ServiceFault` or a `LoopError`."""
    try:
        yield
    except UnicodeEncodeError:
        raise LoopError("a request holds half a surrogate pair, which is not text") from None
    except (sdk_error, httpx2.HTTPError) as error:
        response = getattr(error, "response", None)
        if response is None:
            raise ServiceFault(f"no answer from the server ({error.__cause__ or error})") from None
        raise failure_of(
            response.status_code, json_or_text(response.text), response.headers
        ) from None
    except (ValueError, RecursionError):
        raise ServiceFault("the reply is not in the API's format") from None


def json_or_text(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
