import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat
from starlette.testclient import TestClient

from loop import LoopError
from loop.agents.mcp.allowance import Allowance, Workspace
from loop.agents.mcp.server import HTTP_OPTIONS, SCOPE, Verifier, open_server

ISSUER, RESOURCE = "https://127.0.0.1:9/issuer", "https://127.0.0.1:9/mcp"
KEY, OTHER_KEY = (rsa.generate_private_key(65537, 2048) for _ in range(2))


def key_file(folder, key):
    pem = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
    (folder / "key.pem").write_bytes(pem)
    return folder / "key.pem"


def token(key=KEY, algorithm="RS256", **changes):
    now = int(time.time())
    claims = {"iss": ISSUER, "aud": RESOURCE, "sub": "owner", "iat": now, "exp": now + 600}
    claims = claims | {"scope": SCOPE} | changes
    return jwt.encode({k: v for k, v in claims.items() if v is not None}, key, algorithm)


@pytest.fixture(scope="module")
def call(tmp_path_factory):
    folder = tmp_path_factory.mktemp("served")
    verifier = Verifier.of(ISSUER, RESOURCE, "owner", key_file(folder, KEY))
    message = {
        "jsonrpc": "2.0",
        "id": 1,
        "method": "tools/call",
        "params": {"name": "workspace_info"},
    }
    with (
        open_server(Workspace.open(folder, "shop"), Allowance(), None, verifier) as server,
        TestClient(server.streamable_http_app(**HTTP_OPTIONS), "http://127.0.0.1:8000") as client,
    ):
        yield lambda bearer, **headers: client.post(
            "/mcp",
            json=message,
            headers={"Authorization": f"Bearer {bearer}", "Accept": "application/json", **headers},
        )


def test_the_owners_token_is_let_in(call):
    assert call(token()).json()["result"]["structuredContent"]["workspace_id"] == "shop"
    assert call(token(), Origin="http://localhost:3000").status_code == 200


@pytest.mark.parametrize(
    "changes",
    [
        {"exp": 1},
        {"exp": None},
        {"iat": None},
        {"key": OTHER_KEY},
        {"iss": f"{ISSUER}/other"},
        {"aud": f"{RESOURCE}/other"},
        {"sub": "someone"},
        {"scope": "read"},
        {"key": None, "algorithm": "none"},
        {"key": "a shared secret of thirty-two bytes", "algorithm": "HS256"},
    ],
)
def test_an_expired_foreign_or_unsigned_token_is_refused(call, changes):
    assert call(token(**changes)).status_code in (401, 403)


def test_no_token_and_a_foreign_host_or_origin_are_refused(call):
    assert call("").status_code == 401
    assert call(token(), Host="pages.example").status_code == 421
    assert call(token(), Origin="https://pages.example").status_code == 403


def test_weak_authentication_stops_the_server_from_starting(project):
    with pytest.raises(LoopError, match="HTTP needs"):
        Verifier.of(ISSUER, RESOURCE, None, None)
    with pytest.raises(LoopError, match="https"):
        Verifier.of("http://127.0.0.1:9", RESOURCE, "owner", key_file(project, KEY))
    with pytest.raises(LoopError, match="2048"):
        Verifier.of(
            ISSUER, RESOURCE, "owner", key_file(project, rsa.generate_private_key(65537, 1024))
        )
