"""Downloads over HTTPS, or over HTTP from this machine, up to a limit."""

import hashlib
import http.client
import json
import urllib.error
import urllib.request
from collections.abc import Mapping
from email.message import Message
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from loop.errors import LoopError
from loop.guard.pins.found import Unreachable, without_secrets
from loop.guard.pins.reading import MAX_BYTES

_SECONDS = 30
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


class Download(NamedTuple):
    body: bytes
    headers: Message


class Refused(LoopError):
    def __init__(self, url: str, error: urllib.error.HTTPError) -> None:
        super().__init__(f"{without_secrets(url)} answered {error.code} {error.reason}")
        self.challenge = error.headers.get("WWW-Authenticate", "")


class _CheckedRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *arguments: Any) -> urllib.request.Request | None:
        request, *_, new_url = arguments
        _check_url(new_url, allow_http=request.type == "http")
        return super().redirect_request(*arguments)


def is_loopback(url: str) -> bool:
    return urlsplit(url).hostname in _LOOPBACK


def get(url: str, accept: str = "*/*", token: str | None = None) -> Download:
    shown = without_secrets(url)
    try:
        _check_url(url, allow_http=True)
        request = urllib.request.Request(url, headers={"Accept": accept})
        if token:
            request.add_unredirected_header("Authorization", f"Bearer {token}")
        proxies = urllib.request.ProxyHandler({} if is_loopback(url) else None)
        opener = urllib.request.build_opener(_CheckedRedirects, proxies)
        with opener.open(request, timeout=_SECONDS) as response:
            download = Download(response.read(MAX_BYTES + 1), response.headers)
    except urllib.error.HTTPError as error:
        with error:
            refusal = Refused(url, error)
        raise Unreachable(str(refusal)) if error.code >= 500 else refusal from None
    except (ValueError, http.client.InvalidURL):
        raise LoopError(f"{shown} is not a valid URL, or its token is not valid") from None
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise Unreachable(f"{shown} could not be reached: {cause}") from None
    if len(download.body) > MAX_BYTES:
        raise LoopError(f"{shown} is over the limit of {MAX_BYTES // 2**20} MiB")
    return download


def get_json(url: str, token: str | None = None) -> Mapping[str, Any]:
    answer: Mapping[str, Any] = json.loads(get(url, "application/json", token).body)
    return answer


def check_digest(body: bytes, digest: str, name: str) -> None:
    algorithm, _, expected = digest.partition(":")
    if algorithm not in ("sha1", "sha256", "sha384", "sha512"):
        raise LoopError(f"{name} has a digest of an unknown kind, {algorithm}")
    actual = hashlib.new(algorithm, body).hexdigest()
    if actual != expected.lower():
        raise LoopError(f"{name} has the digest {algorithm}:{actual}, not {algorithm}:{expected}")


def _check_url(url: str, allow_http: bool) -> None:
    scheme = urlsplit(url).scheme
    if scheme != "https" and not (scheme == "http" and allow_http and is_loopback(url)):
        raise LoopError(f"{without_secrets(url)} is not an https URL")
