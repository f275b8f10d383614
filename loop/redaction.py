"""Takes the user's secrets out of text. Servers, proxies and crashing programs echo them."""

import base64
import json
import os
import re
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import parse_qsl, quote, unquote

_SECRET_NAME = re.compile(
    r"(^|_)((API)?KEY|TOKEN|SECRET|PASSWORD|PASSWD|CREDENTIALS?|AUTH(ORIZATION)?|PAT)$"
    r"|(^|_)(SECRET|API_KEY|BEARER_TOKEN)_",
    re.IGNORECASE,
)
_SECRET_PARAMETER = re.compile(r"key|token|secret|sig|pass|auth|code", re.IGNORECASE)
_URL_CREDENTIALS = re.compile(r"(?<=://)[^\s/@:\"]*:[^\s/\"]+(?=@)")


def redact(text: str, *, public: str = "") -> str:
    """Returns `text` with each secret replaced by the name of its environment variable.

    Whatever occurs in `public` stays, so that a key such as "anything" cannot change an answer that
    only repeats a word of its request.
    """
    for secret, name in known_secrets():
        if secret in text and secret not in public:
            text = text.replace(secret, f"[{name}]")
    return _URL_CREDENTIALS.sub(lambda url: url[0] if url[0] in public else "[credentials]", text)


def without_secrets(text: str) -> str:
    """Takes the password and the query, which may hold a signature, out of each URL in a text."""
    return re.sub(r"(?<=://)[^/\s]*@|\?[^\s#']+", "", text)


def known_secrets() -> list[tuple[str, str]]:
    """Lists each spelling of each secret in the environment, with its variable's name.

    The longest come first, since one secret may hold another.
    """
    return _secrets(tuple(os.environ.items()))


@lru_cache(maxsize=1)
def _secrets(environment: tuple[tuple[str, str], ...]) -> list[tuple[str, str]]:
    names = {
        spelling: name
        for name, value in sorted(environment, reverse=True)
        for secret in _secrets_in(name, value.strip())
        if _is_distinctive(secret)
        for spelling in _spellings(secret)
    }
    return sorted(names.items(), key=lambda named: -len(named[0]))


def _secrets_in(name: str, value: str) -> Iterator[str]:
    if _SECRET_NAME.search(name):
        yield value
    if name.upper().endswith("_HEADERS"):
        yield from _header_secrets(value)
    if "://" in value or name.upper().endswith("_PROXY"):
        yield from _url_secrets(value)


def _header_secrets(headers: str) -> Iterator[str]:
    """Yields the secrets in lines like `Name: value`, or in a list like `name=value,name=value`."""
    for line in headers.splitlines():
        value = re.split("[:=]", line, maxsplit=1)[-1].strip()
        yield value
        # A server may echo the token without its scheme, or one cookie of several.
        yield from re.findall(r"[^\s,;=]{12,}", value)
        yield value.rpartition(" ")[2]


def _url_secrets(url: str) -> Iterator[str]:
    # Split by hand: a URL that is too broken to parse is the likeliest to be quoted in an error.
    address, _, query = url.split("://", 1)[-1].partition("?")
    credentials = address.rpartition("@")[0]
    if credentials:
        user, _, password = credentials.partition(":")
        yield from (password or user, unquote(password or user))
        yield base64.b64encode(os.fsencode(f"{unquote(user)}:{unquote(password)}")).decode()
    yield from (value for key, value in parse_qsl(query) if _SECRET_PARAMETER.search(key))


def _is_distinctive(secret: str) -> bool:
    """Tells a real secret from the short word or number that a local server takes as its key."""
    is_plain = re.fullmatch(r"[A-Za-z]*|[\d.-]*", secret)
    return len(secret) >= (8 if is_plain else 6)


def _spellings(secret: str) -> set[str]:
    in_json = json.dumps(secret)[1:-1]
    in_url = quote(os.fsencode(secret), safe="")
    return {secret, in_json, in_json.replace("/", r"\/"), in_url, repr(secret)[1:-1]}
