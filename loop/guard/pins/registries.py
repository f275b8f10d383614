"""Fetches a package from a URL or a registry, and checks each digest that comes with it."""

import base64
import os
import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote, urljoin

from loop.errors import LoopError
from loop.guard.pins import versions, web
from loop.guard.pins.addresses import base_url
from loop.guard.pins.archives import package_in
from loop.guard.pins.found import without_secrets
from loop.guard.pins.oci import OciRepository


class Fetched(NamedTuple):
    document: bytes
    fixed: bool
    version: str | None = None


def fetch(pin: str) -> Fetched:
    fetchers: dict[str, Callable[[str], Fetched]] = {
        "github-release": _github_release,
        "oci": _oci,
        "npm": _npm,
        "pypi": _pypi,
    }
    fetcher = fetchers.get(pin.partition(":")[0], _url)
    try:
        return fetcher(pin)
    except (LookupError, TypeError, AttributeError, ValueError, RecursionError):
        raise LoopError(f"{without_secrets(pin)}: the registry's answer cannot be read") from None


def _url(pin: str) -> Fetched:
    return Fetched(web.get(pin).body, fixed=False)


def _github_release(pin: str) -> Fetched:
    form = "github-release:OWNER/REPO@TAG"
    repository, tag = _parts(pin, r"github-release:(\w[\w.-]*/[\w.-]+)@(\S+)", form)
    base = base_url(pin)
    token = os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN")
    release = web.get_json(f"{base}/repos/{repository}/releases/tags/{quote(tag, safe='')}", token)
    asset = next((each for each in release["assets"] if each["name"].endswith(".json")), None)
    if asset is None:
        raise LoopError(f"{pin} has no .json asset")
    # Only the API's own address serves a private repository's asset, and only it gets the token.
    if token and asset.get("url", "").startswith(f"{base}/"):
        body = web.get(asset["url"], "application/octet-stream", token).body
    else:
        body = web.get(asset["browser_download_url"]).body
    if asset.get("digest"):
        web.check_digest(body, asset["digest"], asset["name"])
    return Fetched(body, fixed=True, version=tag)


def _oci(pin: str) -> Fetched:
    pattern = r"oci://([^/@\s]+)/([\w./-]+)(?::([\w.-]+))?(?:@(sha256:[0-9a-f]{64}))?"
    host, repository, tag, digest = _parts(pin, pattern, "oci://REGISTRY/REPO:TAG")
    document = OciRepository(host, repository, pin).package(digest or tag or "latest")
    return Fetched(document, bool(digest) or versions.is_exact(tag), digest or tag)


def _npm(pin: str) -> Fetched:
    name, wanted = _parts(pin, r"npm:((?:@[\w.-]+/)?\w[\w.-]*)(?:@(.+))?", "npm:NAME@VERSION")
    listing = web.get_json(f"{base_url(pin)}/{quote(name, safe='@')}")
    released = listing["versions"]
    version = listing.get("dist-tags", {}).get(wanted or "latest", wanted)
    if version not in released:
        version = _found(versions.highest(released, wanted or "*"), pin)
    distribution = released[version]["dist"]
    archive = web.get(distribution["tarball"]).body
    digests = [f"sha1:{distribution['shasum']}"] if distribution.get("shasum") else []
    for integrity in distribution.get("integrity", "").split():
        algorithm, _, encoded = integrity.partition("-")
        digests.append(f"{algorithm}:{base64.b64decode(encoded).hex()}")
    if not digests:
        raise LoopError(f"the registry gives no digest for {pin}")
    for digest in digests:
        web.check_digest(archive, digest, pin)
    return Fetched(package_in(archive, pin), version == wanted, version)


def _pypi(pin: str) -> Fetched:
    name, wanted = _parts(
        pin, r"pypi:(\w[\w.-]*)(?:(?:==|@|(?=[<>~!]))(.+))?", "pypi:NAME==VERSION"
    )
    project = f"{base_url(pin)}/pypi/{name}"
    version = wanted
    if wanted and not versions.is_python_version(wanted):
        releases = web.get_json(f"{project}/json")["releases"]
        offered = {
            v: files for v, files in releases.items() if any(not f.get("yanked") for f in files)
        }
        version = _found(versions.highest_python(offered, wanted), pin)
    address = f"{project}/{quote(version, safe='')}/json" if version else f"{project}/json"
    release = web.get_json(address)
    if not release["urls"]:
        raise LoopError(f"{pin} has no files")
    file = release["urls"][0]
    archive = web.get(urljoin(address, file["url"])).body
    web.check_digest(archive, f"sha256:{file['digests']['sha256']}", pin)
    version = version or release["info"]["version"]
    return Fetched(package_in(archive, pin), version == wanted, version)


def _found(version: str | None, pin: str) -> str:
    if version is None:
        raise LoopError(f"no stable version matches {pin}")
    return version


def _parts(pin: str, pattern: str, form: str) -> tuple[str, ...]:
    found = re.fullmatch(pattern, pin)
    if not found:
        raise LoopError(f"{without_secrets(pin)} is not of the form {form}")
    return found.groups("")
