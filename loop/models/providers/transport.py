"""Checks the settings of the providers' HTTP clients, and translates those clients' failures."""

import json
import os
import re
import ssl
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Annotated, Any
from urllib.request import getproxies

import httpx2
from pydantic import BeforeValidator, Field

from loop.errors import LoopError
from loop.models.failures import ServiceFault, failure_of, quotable

TIMEOUT = httpx2.Timeout(600, connect=10)

# Servers leave a count out, or send null, where they mean none.
Count = Annotated[int, BeforeValidator(lambda count: count or 0), Field(ge=0, lt=2**40)]


def trust(base_url_name: str) -> ssl.SSLContext:
    """Returns the TLS context. Certificates take a tenth of a second, so they load at most once."""
    is_plain = os.environ.get(base_url_name, "").startswith("http://") and not getproxies()
    # The first context trusts nobody. Without a proxy, a plain address never uses it.
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT) if is_plain else _trusted_certificates()


@cache
def _trusted_certificates() -> ssl.SSLContext:
    return httpx2.create_ssl_context()


def header_setting(name: str) -> str:
    """Returns the value of a variable that is sent in a header, or `""` if it is not set."""
    value = os.environ.get(name, "").strip()
    allowed = r"\r\n\t -~" if name.endswith("_HEADERS") else " -~"
    if odd := re.search(f"[^{allowed}]", value):
        raise LoopError(
            f"{name} has the character {odd[0]!a} at position {odd.start() + 1}, which cannot be "
            "sent. Look for a curly quote or a space that was pasted with it"
        )
    return value


def check_addresses(base_url_name: str) -> None:
    """Checks the base URL and the proxies, since an SDK would fail without naming either."""
    if (base_url := os.environ.get(base_url_name)) is not None:
        url = _parsed(base_url_name, base_url)
        if url.scheme not in ("http", "https") or not url.host:
            raise LoopError(f"{base_url_name} must start with http:// or https:// and a host")
    for scheme, proxy in getproxies().items():
        if scheme in ("http", "https", "all"):
            name = f"{scheme.upper()}_PROXY"
            url = _parsed(name, proxy if "://" in proxy else f"http://{proxy}")
            try:
                httpx2.HTTPTransport(proxy=url).close()
            except (ValueError, ImportError) as error:
                raise LoopError(f"{name} cannot be used: {quotable(str(error))}") from None


def _parsed(name: str, address: str) -> httpx2.URL:
    try:
        url = httpx2.URL(address)
    except httpx2.InvalidURL as error:
        # The part that could not be parsed may be a piece of the password.
        cause = "look at its port and its password" if "@" in address else quotable(str(error))
        raise LoopError(f"{name} is not a valid URL: {cause}") from None
    if (url.port or 0) not in range(2**16):
        raise LoopError(f"{name} is not a valid URL: there is no port {url.port}")
    return url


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
