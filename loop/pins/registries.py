"""Fetches a package from a URL or a registry, and checks each digest that comes with it.

Downloads use HTTPS, or HTTP from this machine, and have a size limit. An archive is searched in
memory, so nothing is unpacked or run.
"""

import base64
import gzip
import hashlib
import http.client
import io
import json
import os
import re
import tarfile
import urllib.error
import urllib.request
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from email.message import Message
from typing import Any, NamedTuple
from urllib.parse import quote, urlencode, urljoin, urlsplit

from loop.errors import LoopError
from loop.pins.git import highest, highest_python, is_exact, is_python_version
from loop.pins.reading import MAX_BYTES, Unreachable, base_url
from loop.redaction import without_secrets

_SECONDS = 30
_LOOPBACK = ("localhost", "127.0.0.1", "::1")

_GZIP = b"\x1f\x8b"
# Neither library wraps all that a damaged archive makes it raise.
_DAMAGE = (
    *(tarfile.TarError, zipfile.BadZipFile, zlib.error),
    *(OSError, EOFError, RuntimeError, ValueError, OverflowError),
)

_MANIFESTS = (
    "application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.oci.image.index.v1+json, "
    "application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json"
)
_DEEPEST_INDEX = 3
_MOST_LAYERS = 16


class Download(NamedTuple):
    body: bytes
    headers: Message


class Refused(LoopError):
    """A server answered with an HTTP error."""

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


class NoPackage(LoopError):
    """An archive is whole, but holds no prompt package."""


def is_archive(content: bytes) -> bool:
    """Tells an archive by its own bytes, since `oras push` labels a plain file as a tar."""
    return content.startswith((_GZIP, b"PK")) or content[257:262] == b"ustar"


def package_in(archive: bytes, name: str) -> bytes:
    """Returns the first JSON file that is a package or points at one, as package.json does not."""
    members = _zip_members if archive.startswith(b"PK") else _tar_members
    try:
        found = next(filter(is_package, members(archive, name)), None)
    except _DAMAGE:
        raise LoopError(f"{name} is not a whole tar or zip archive") from None
    if found is None:
        raise NoPackage(f"{name} holds no prompt package")
    return found


def _tar_members(archive: bytes, name: str) -> Iterator[bytes]:
    unpacked = archive
    if archive.startswith(_GZIP):
        unpacked = gzip.GzipFile(fileobj=io.BytesIO(archive)).read(MAX_BYTES + 1)
    _check_size(len(unpacked), name)
    with tarfile.open(fileobj=io.BytesIO(unpacked), mode="r:") as tar:
        for member in tar:
            _check_size(member.size, name)
            is_json = member.isfile() and member.name.endswith(".json")
            if is_json and (file := tar.extractfile(member)):
                yield file.read()


def _zip_members(archive: bytes, name: str) -> Iterator[bytes]:
    with zipfile.ZipFile(io.BytesIO(archive)) as wheel:
        members = [member for member in wheel.infolist() if member.filename.endswith(".json")]
        _check_size(sum(member.file_size for member in members), name)
        yield from map(wheel.read, members)


def _check_size(size: int, name: str) -> None:
    if size > MAX_BYTES:
        raise LoopError(f"{name} unpacks to more than the limit of {MAX_BYTES // 2**20} MiB")


def is_package(data: bytes) -> bool:
    try:
        value = json.loads(data)
    except (ValueError, RecursionError):
        return False
    return isinstance(value, dict) and ("specs" in value or "package_digest" in value)


class OciRepository:
    """Finds a package in a public OCI image or artifact, checking every digest on the way."""

    def __init__(self, host: str, name: str, pin: str) -> None:
        scheme = "http" if is_loopback(f"//{host}") else "https"
        self._base, self._pin = f"{scheme}://{host}/v2/{name}", pin
        self._token: str | None = None

    def package(self, reference: str) -> bytes:
        """Returns the package in the first layer that has one, whatever its media type says."""
        layers = self._image(reference)["layers"][:_MOST_LAYERS]
        for layer in (each for each in layers if each.get("size", 0) <= MAX_BYTES):
            blob = self._get("blobs", layer["digest"]).body
            check_digest(blob, layer["digest"], f"the layer of {self._pin}")
            if is_package(blob):
                return blob
            if is_archive(blob):
                with suppress(NoPackage):
                    return package_in(blob, self._pin)
        limit = MAX_BYTES // 2**20
        raise LoopError(f"no layer of {self._pin} holds a prompt package within {limit} MiB")

    def _image(self, reference: str) -> Any:
        """Follows indexes to an image's manifest. Every platform's image has the same prompts."""
        for _ in range(_DEEPEST_INDEX):
            answer = self._get("manifests", reference, _MANIFESTS)
            pinned = reference if ":" in reference else None
            for digest in filter(None, (pinned, answer.headers.get("Docker-Content-Digest"))):
                check_digest(answer.body, digest, f"the manifest of {self._pin}")
            manifest = json.loads(answer.body)
            if "manifests" not in manifest:
                return manifest
            reference = min(manifest["manifests"], key=_is_attestation)["digest"]
        raise LoopError(f"the indexes of {self._pin} lead to no image")

    def _get(self, kind: str, reference: str, accept: str = "*/*") -> Download:
        address = f"{self._base}/{kind}/{quote(reference, safe=':')}"
        try:
            return get(address, accept, self._token)
        except Refused as refusal:
            self._token = _anonymous_token(refusal)
            return get(address, accept, self._token)


def _is_attestation(listed: dict[str, Any]) -> bool:
    """Tells whether an index's entry is the attestation that buildx lists beside an image."""
    kind = listed.get("annotations", {}).get("vnd.docker.reference.type")
    return bool(kind == "attestation-manifest" or listed.get("platform", {}).get("os") == "unknown")


def _anonymous_token(refusal: Refused) -> str:
    fields = dict(re.findall(r'(\w+)="([^"]*)"', refusal.challenge))
    if "realm" not in fields or not refusal.challenge.startswith("Bearer"):
        raise refusal
    realm = fields.pop("realm")
    answer = get_json(f"{realm}?{urlencode(fields)}")
    return str(answer.get("token") or answer["access_token"])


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
    return Fetched(get(pin).body, fixed=False)


def _github_release(pin: str) -> Fetched:
    form = "github-release:OWNER/REPO@TAG"
    repository, tag = _parts(pin, r"github-release:(\w[\w.-]*/[\w.-]+)@(\S+)", form)
    base = base_url(pin)
    token = os.environ.get("GITHUB_TOKEN") or os.environ.get("GH_TOKEN")
    release = get_json(f"{base}/repos/{repository}/releases/tags/{quote(tag, safe='')}", token)
    asset = next((each for each in release["assets"] if each["name"].endswith(".json")), None)
    if asset is None:
        raise LoopError(f"{pin} has no .json asset")
    # Only the API's own address serves a private repository's asset, and only it gets the token.
    if token and asset.get("url", "").startswith(f"{base}/"):
        body = get(asset["url"], "application/octet-stream", token).body
    else:
        body = get(asset["browser_download_url"]).body
    if asset.get("digest"):
        check_digest(body, asset["digest"], asset["name"])
    return Fetched(body, fixed=True, version=tag)


def _oci(pin: str) -> Fetched:
    pattern = r"oci://([^/@\s]+)/([\w./-]+)(?::([\w.-]+))?(?:@(sha256:[0-9a-f]{64}))?"
    host, repository, tag, digest = _parts(pin, pattern, "oci://REGISTRY/REPO:TAG")
    document = OciRepository(host, repository, pin).package(digest or tag or "latest")
    return Fetched(document, bool(digest) or is_exact(tag), digest or tag)


def _npm(pin: str) -> Fetched:
    name, wanted = _parts(pin, r"npm:((?:@[\w.-]+/)?\w[\w.-]*)(?:@(.+))?", "npm:NAME@VERSION")
    listing = get_json(f"{base_url(pin)}/{quote(name, safe='@')}")
    released = listing["versions"]
    version = listing.get("dist-tags", {}).get(wanted or "latest", wanted)
    if version not in released:
        version = _found(highest(released, wanted or "*"), pin)
    distribution = released[version]["dist"]
    archive = get(distribution["tarball"]).body
    digests = [f"sha1:{distribution['shasum']}"] if distribution.get("shasum") else []
    for integrity in distribution.get("integrity", "").split():
        algorithm, _, encoded = integrity.partition("-")
        digests.append(f"{algorithm}:{base64.b64decode(encoded).hex()}")
    if not digests:
        raise LoopError(f"the registry gives no digest for {pin}")
    for digest in digests:
        check_digest(archive, digest, pin)
    return Fetched(package_in(archive, pin), version == wanted, version)


def _pypi(pin: str) -> Fetched:
    name, wanted = _parts(
        pin, r"pypi:(\w[\w.-]*)(?:(?:==|@|(?=[<>~!]))(.+))?", "pypi:NAME==VERSION"
    )
    project = f"{base_url(pin)}/pypi/{name}"
    version = wanted
    if wanted and not is_python_version(wanted):
        releases = get_json(f"{project}/json")["releases"]
        offered = {
            v: files for v, files in releases.items() if any(not f.get("yanked") for f in files)
        }
        version = _found(highest_python(offered, wanted), pin)
    address = f"{project}/{quote(version, safe='')}/json" if version else f"{project}/json"
    release = get_json(address)
    if not release["urls"]:
        raise LoopError(f"{pin} has no files")
    file = release["urls"][0]
    archive = get(urljoin(address, file["url"])).body
    check_digest(archive, f"sha256:{file['digests']['sha256']}", pin)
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
