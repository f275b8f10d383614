"""Fetches a package from a URL or a registry, and checks each digest that comes with it."""

import base64
import json
import os
import re
from collections.abc import Callable
from typing import NamedTuple
from urllib.parse import quote, urlencode, urljoin

from loop.errors import LoopError
from loop.guard.pins import versions, web
from loop.guard.pins.addresses import base_url
from loop.guard.pins.archives import package_in
from loop.guard.pins.found import without_secrets

_OCI_MANIFESTS = (
    "application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.docker.distribution.manifest.v2+json"
)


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
        _check(body, asset["digest"], asset["name"])
    return Fetched(body, fixed=True, version=tag)


def _oci(pin: str) -> Fetched:
    pattern = r"oci://([^/@\s]+)/([\w./-]+)(?::([\w.-]+))?(?:@(sha256:[0-9a-f]{64}))?"
    host, repository, tag, digest = _parts(pin, pattern, "oci://REGISTRY/REPO:TAG")
    scheme = "http" if web.is_loopback(f"//{host}") else "https"
    base = f"{scheme}://{host}/v2/{repository}"
    address = f"{base}/manifests/{digest or tag or 'latest'}"
    try:
        token, manifest = None, web.get(address, _OCI_MANIFESTS)
    except web.Refused as refusal:
        token = _anonymous_token(refusal)
        manifest = web.get(address, _OCI_MANIFESTS, token)
    for expected in filter(None, (digest, manifest.headers.get("Docker-Content-Digest"))):
        _check(manifest.body, expected, f"the manifest of {pin}")
    layers = json.loads(manifest.body)["layers"]
    usable = (each for each in layers if each.get("mediaType", "gzip").endswith(("gzip", "json")))
    layer = next(usable, None)
    if layer is None:
        raise LoopError(f"{pin} has no tar.gz or JSON layer")
    blob = web.get(f"{base}/blobs/{quote(layer['digest'], safe=':')}", token=token).body
    _check(blob, layer["digest"], f"the layer of {pin}")
    is_archive = blob.startswith(b"\x1f\x8b")
    fixed = bool(digest) or versions.is_exact(tag)
    return Fetched(package_in(blob, pin) if is_archive else blob, fixed, digest or tag)


def _anonymous_token(refusal: web.Refused) -> str:
    fields = dict(re.findall(r'(\w+)="([^"]*)"', refusal.challenge))
    if "realm" not in fields or not refusal.challenge.startswith("Bearer"):
        raise refusal
    realm = fields.pop("realm")
    answer = web.get_json(f"{realm}?{urlencode(fields)}")
    return str(answer.get("token") or answer["access_token"])


def _npm(pin: str) -> Fetched:
    name, wanted = _parts(pin, r"npm:((?:@[\w.-]+/)?\w[\w.-]*)(?:@(.+))?", "npm:NAME@VERSION")
    listing = web.get_json(f"{base_url(pin)}/{quote(name, safe='@')}")
    released = listing["versions"]
    version = listing.get("dist-tags", {}).get(wanted or "latest", wanted)
    if version not in released:
        version = _highest(released, wanted or "*", pin)
    distribution = released[version]["dist"]
    archive = web.get(distribution["tarball"]).body
    digests = [f"sha1:{distribution['shasum']}"] if distribution.get("shasum") else []
    for integrity in distribution.get("integrity", "").split():
        algorithm, _, encoded = integrity.partition("-")
        digests.append(f"{algorithm}:{base64.b64decode(encoded).hex()}")
    if not digests:
        raise LoopError(f"the registry gives no digest for {pin}")
    for digest in digests:
        _check(archive, digest, pin)
    return Fetched(package_in(archive, pin), version == wanted, version)


def _pypi(pin: str) -> Fetched:
    name, wanted = _parts(pin, r"pypi:(\w[\w.-]*)(?:(?:==|@)(.+))?", "pypi:NAME==VERSION")
    project = f"{base_url(pin)}/pypi/{name}"
    version = wanted
    if re.search(r"[\^~<>*|]", wanted):
        releases = web.get_json(f"{project}/json")["releases"]
        offered = {
            v: files for v, files in releases.items() if any(not f.get("yanked") for f in files)
        }
        version = _highest(offered, wanted, pin)
    address = f"{project}/{quote(version, safe='')}/json" if version else f"{project}/json"
    release = web.get_json(address)
    if not release["urls"]:
        raise LoopError(f"{pin} has no files")
    file = release["urls"][0]
    archive = web.get(urljoin(address, file["url"])).body
    _check(archive, f"sha256:{file['digests']['sha256']}", pin)
    version = version or release["info"]["version"]
    return Fetched(package_in(archive, pin), version == wanted, version)


def _highest(released: dict[str, object], wanted: str, pin: str) -> str:
    version = versions.highest(released, wanted)
    if version is None:
        raise LoopError(f"no stable version matches {pin}")
    return version


def _parts(pin: str, pattern: str, form: str) -> tuple[str, ...]:
    found = re.fullmatch(pattern, pin)
    if not found:
        raise LoopError(f"{without_secrets(pin)} is not of the form {form}")
    return found.groups("")


def _check(body: bytes, digest: str, name: str) -> None:
    algorithm, _, expected = digest.partition(":")
    web.check_hash(body, algorithm, expected, name)
