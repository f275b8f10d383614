import base64
import hashlib
import io
import json
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

import loop
from loop.evals.inputs.digest import digest_value
from tests.pins.repository import prompt, write_prompt

PACKAGE = {"id": "mail", "specs": ["a-name", prompt("published")]}
DOCUMENT = json.dumps(PACKAGE).encode()
MEMBERS = {"package/package.json": b'{"name": "mail"}', "package/prompts.json": DOCUMENT}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.tokens[self.path] = token = self.headers["Authorization"]
        answer = self.server.files.get(self.path.partition("?")[0])
        if self.path.startswith("/v2/") and token != "Bearer anonymous":
            self.reply(
                401, {"WWW-Authenticate": f'Bearer realm="{self.server.url}/token",scope="a"'}
            )
        elif isinstance(answer, str):
            self.reply(302, {"Location": answer})
        else:
            self.reply(404 if answer is None else 200, {})
            self.wfile.write(answer if isinstance(answer, bytes) else json.dumps(answer).encode())

    def reply(self, status, headers):
        self.send_response(status)
        for header in headers.items():
            self.send_header(*header)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def registry(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.url, server.files, server.tokens = f"http://127.0.0.1:{server.server_port}", {}, {}
        for name in ("GITHUB", "NPM", "PYPI"):
            monkeypatch.setenv(f"LOOP_{name}_URL", server.url)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def tarball(mode="w:gz"):
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode=mode) as tar:
        for name, data in MEMBERS.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            tar.addfile(member, io.BytesIO(data))
    return packed.getvalue()


def sha256(data):
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


def github(registry):
    asset = {"name": "mail.json", "url": f"{registry.url}/asset", "digest": sha256(DOCUMENT)}
    registry.files |= {
        "/repos/shop/mail/releases/tags/v1": {"assets": [{"name": "notes.txt"}, asset]},
        "/asset": f"{registry.url}/file",
        "/file": DOCUMENT,
    }
    return "github-release:shop/mail@v1"


def oci(registry):
    layer = tarball()
    listed = {"mediaType": "application/vnd.oci.image.layer.v1.tar+gzip", "digest": sha256(layer)}
    registry.files |= {
        "/token": {"token": "anonymous"},
        "/v2/shop/mail/manifests/1.0.0": {"layers": [listed]},
        f"/v2/shop/mail/blobs/{sha256(layer)}": f"{registry.url}/file",
        "/file": layer,
    }
    return f"oci://127.0.0.1:{registry.server_port}/shop/mail:1.0.0"


def npm(registry):
    archive = tarball()
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(archive).digest()).decode()
    release = {"dist": {"tarball": f"{registry.url}/file", "integrity": integrity}}
    registry.files |= {"/@shop%2Fmail": {"versions": {"1.0.0": release}}, "/file": archive}
    return "npm:@shop/mail@1.0.0"


def pypi(registry):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as wheel:
        wheel.writestr("mail/prompts.json", DOCUMENT)
    file = {"url": "/file", "digests": {"sha256": hashlib.sha256(packed.getvalue()).hexdigest()}}
    registry.files |= {
        "/pypi/mail/json": {"releases": {"1.0.0": [file], "1.1.0": [{"yanked": True}]}},
        "/pypi/mail/1.0.0/json": {"urls": [file]},
        "/file": packed.getvalue(),
    }
    return "pypi:mail==1.0.0"


def url(registry):
    registry.files["/file"] = DOCUMENT
    return f"{registry.url}/file#{digest_value(PACKAGE)}"


@pytest.mark.parametrize("publish", [github, oci, npm, pypi, url])
def test_a_published_package_is_fetched_once_and_its_digest_is_checked(registry, publish):
    pin = publish(registry)
    template, metadata = loop.resolve("sort", pin)
    assert template == "published"
    assert metadata["provenance"]["package_digest"] == digest_value(PACKAGE)
    assert registry.tokens["/file"] is None
    assert loop.resolve("sort", digest_value(PACKAGE)).template == "published"
    registry.files["/file"] = DOCUMENT.replace(b"published", b"swapped")
    assert loop.resolve("sort", pin).template == "published"
    with pytest.raises(loop.LoopError, match="has the digest"):
        loop.resolve("sort", pin, refresh=True)


@pytest.mark.parametrize("publish, pin", [(npm, "npm:@shop/mail@^1"), (pypi, "pypi:mail@^1")])
def test_a_registry_takes_a_range(registry, publish, pin):
    publish(registry)
    assert loop.resolve("sort", pin).metadata["provenance"]["version"] == "1.0.0"


@pytest.mark.parametrize("blob", [DOCUMENT, tarball("w")], ids=["oras", "tar"])
def test_an_index_is_followed_and_a_layer_is_known_by_its_bytes(registry, blob):
    pin, base = oci(registry), "/v2/shop/mail"
    tar = "application/vnd.oci.image.layer.v1.tar"
    layers = [{"mediaType": tar, "digest": sha256(data)} for data in (b"# Notes", blob)]
    image = json.dumps({"layers": layers}).encode()
    attestation = {"digest": sha256(b""), "platform": {"os": "unknown"}}
    registry.files |= {
        f"{base}/manifests/1.0.0": {"manifests": [attestation, {"digest": sha256(image)}]},
        f"{base}/manifests/{sha256(image)}": image,
        **{f"{base}/blobs/{sha256(data)}": data for data in (b"# Notes", blob)},
    }
    assert loop.resolve("sort", pin).template == "published"
    registry.files[f"{base}/manifests/{sha256(image)}"] = image + b" "
    with pytest.raises(loop.LoopError, match="has the digest"):
        loop.resolve("sort", pin, refresh=True)


@pytest.mark.parametrize(
    ("wanted", "version"),
    [
        ("@^1.2", "1.3"),
        ("@1.x", "1.3"),
        ("@~1.2", "1.2.0.post1"),
        ("==1.2.*", "1.2.0.post1"),
        ("~=1.2", "1.3"),
        ("==1.3", "1.3"),
        ("@>=1", "2"),
    ],
)
def test_pypis_versions_are_in_pythons_order(registry, wanted, version):
    pypi(registry)
    release = registry.files["/pypi/mail/1.0.0/json"]
    names = ("1.2.0", "1.3", "1.2.0.post1", "1.4rc1", "1.5.dev0", "2", "not-a-version")
    registry.files["/pypi/mail/json"] = {"releases": dict.fromkeys(names, release["urls"])}
    registry.files |= {f"/pypi/mail/{name}/json": release for name in names}
    assert loop.resolve("sort", f"pypi:mail{wanted}").metadata["provenance"]["version"] == version


def test_an_artifact_points_only_at_a_stored_package(registry, application):
    file = write_prompt(application, "stored")
    digest = loop.package("sort", "out.json").digest
    file.unlink()
    artifact = {"id": "a", "type": "release_asset", "reference": "r", "package_digest": digest}
    registry.files["/a.json"] = artifact
    assert loop.resolve("sort", f"{registry.url}/a.json").template == "stored"
    next((Path.home() / ".promptops/cache").iterdir()).unlink()
    with pytest.raises(loop.LoopError, match="is not in"):
        loop.resolve("sort", f"{registry.url}/a.json")


@pytest.mark.parametrize(
    "answer, cause",
    [(None, "404"), (b"<html>", "cannot be read"), ({"versions": {}}, "no stable version")],
)
def test_a_bad_answer_is_one_line(registry, answer, cause):
    registry.files["/mail"] = answer
    with pytest.raises(loop.LoopError, match=cause):
        loop.resolve("sort", "npm:mail")


def test_a_secret_in_a_pin_is_not_repeated(registry):
    with pytest.raises(loop.LoopError, match="404") as error:
        loop.resolve("sort", f"{registry.url}/a.json?signature=hidden")
    assert "hidden" not in str(error.value)
