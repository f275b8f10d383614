"""Follows a pin of any kind to its prompt. A fixed remote pin is fetched only once.

The modules that run git or reach the network load only when the cache cannot answer.
"""

from contextlib import suppress
from pathlib import Path

from loop.errors import LoopError
from loop.guard.pins import packages
from loop.guard.pins.addresses import REMOTE_PREFIXES, base_url
from loop.guard.pins.cache import recall, remember
from loop.guard.pins.found import Found, Unreachable, without_secrets
from loop.guard.pins.reading import read_bytes, read_file
from loop.outputs import OutputError


def follow(pin: str, prompt_id: str, root: Path, refresh: bool) -> Found:
    if not pin.isprintable():
        raise LoopError(f"{without_secrets(pin)!r} is not a pin")
    if pin.startswith("sha256:"):
        return packages.prompt_in(packages.stored(pin), prompt_id)
    if pin.startswith(REMOTE_PREFIXES):
        return _remote(pin, prompt_id, refresh)
    if pin.endswith(".json"):
        return packages.prompt_in(read_file(root / pin, "package"), prompt_id)
    from loop.guard.pins.git import from_local

    return from_local(root, pin, prompt_id)


def _remote(pin: str, prompt_id: str, refresh: bool) -> Found:
    is_relative_path = pin.startswith("git+") and ":" not in pin.partition("#")[0]
    key = ("pin", ascii(Path.cwd()) if is_relative_path else base_url(pin), pin, prompt_id)
    entry = None if refresh else recall(*key)
    last = Found(*entry) if entry else None
    if last and last.fixed:
        return last
    try:
        found = (
            _in_git(pin, prompt_id, last) if pin.startswith("git+") else _packaged(pin, prompt_id)
        )
    except Unreachable as error:
        if last is None:
            raise
        return last._replace(warning=f"{error}; using what the pin gave last time")
    remember([*found], *key)
    return found


def _in_git(pin: str, prompt_id: str, last: Found | None) -> Found:
    from loop.guard.pins.git import from_remote

    url, _, ref = pin.removeprefix("git+").partition("#")
    return from_remote(url, ref or "HEAD", prompt_id, last)


def _packaged(pin: str, prompt_id: str) -> Found:
    from loop.guard.pins.registries import fetch

    address, _, digest = pin.partition("#")
    fetched = fetch(address)
    document = read_bytes(without_secrets(address), fetched.document, "package")
    found = packages.prompt_in(document, prompt_id)
    actual = found.provenance["package_digest"]
    if digest and digest != actual:
        raise LoopError(f"{document.name} has the digest {actual}, not {digest}")
    if document.kind == "package":
        with suppress(OutputError):
            packages.keep(document.value)
    version = {"version": fetched.version} if fetched.version else {}
    return Found(found.prompt, found.provenance | version, fetched.fixed or bool(digest))
