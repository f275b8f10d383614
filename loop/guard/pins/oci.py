"""Finds a package in a public OCI image or artifact, checking every digest on the way."""

import json
import re
from contextlib import suppress
from typing import Any
from urllib.parse import quote, urlencode

from loop.errors import LoopError
from loop.guard.pins import web
from loop.guard.pins.archives import NoPackage, is_archive, is_package, package_in
from loop.guard.pins.reading import MAX_BYTES

_MANIFESTS = (
    "application/vnd.oci.image.manifest.v1+json, "
    "application/vnd.oci.image.index.v1+json, "
    "application/vnd.docker.distribution.manifest.v2+json, "
    "application/vnd.docker.distribution.manifest.list.v2+json"
)
_DEEPEST_INDEX = 3
_MOST_LAYERS = 16


class OciRepository:
    def __init__(self, host: str, name: str, pin: str) -> None:
        scheme = "http" if web.is_loopback(f"//{host}") else "https"
        self._base, self._pin = f"{scheme}://{host}/v2/{name}", pin
        self._token: str | None = None

    def package(self, reference: str) -> bytes:
        """From the first layer that holds one, whatever its media type says."""
        layers = self._image(reference)["layers"][:_MOST_LAYERS]
        for layer in (each for each in layers if each.get("size", 0) <= MAX_BYTES):
            blob = self._get("blobs", layer["digest"]).body
            web.check_digest(blob, layer["digest"], f"the layer of {self._pin}")
            if is_package(blob):
                return blob
            if is_archive(blob):
                with suppress(NoPackage):
                    return package_in(blob, self._pin)
        limit = MAX_BYTES // 2**20
        raise LoopError(f"no layer of {self._pin} holds a prompt package within {limit} MiB")

    def _image(self, reference: str) -> Any:
        """An index lists an image for each platform. Prompts are the same in all of them."""
        for _ in range(_DEEPEST_INDEX):
            answer = self._get("manifests", reference, _MANIFESTS)
            pinned = reference if ":" in reference else None
            for digest in filter(None, (pinned, answer.headers.get("Docker-Content-Digest"))):
                web.check_digest(answer.body, digest, f"the manifest of {self._pin}")
            manifest = json.loads(answer.body)
            if "manifests" not in manifest:
                return manifest
            reference = min(manifest["manifests"], key=_is_attestation)["digest"]
        raise LoopError(f"the indexes of {self._pin} lead to no image")

    def _get(self, kind: str, reference: str, accept: str = "*/*") -> web.Download:
        address = f"{self._base}/{kind}/{quote(reference, safe=':')}"
        try:
            return web.get(address, accept, self._token)
        except web.Refused as refusal:
            self._token = _anonymous_token(refusal)
            return web.get(address, accept, self._token)


def _is_attestation(listed: dict[str, Any]) -> bool:
    """buildx lists one beside each image."""
    kind = listed.get("annotations", {}).get("vnd.docker.reference.type")
    return bool(kind == "attestation-manifest" or listed.get("platform", {}).get("os") == "unknown")


def _anonymous_token(refusal: web.Refused) -> str:
    fields = dict(re.findall(r'(\w+)="([^"]*)"', refusal.challenge))
    if "realm" not in fields or not refusal.challenge.startswith("Bearer"):
        raise refusal
    realm = fields.pop("realm")
    answer = web.get_json(f"{realm}?{urlencode(fields)}")
    return str(answer.get("token") or answer["access_token"])
