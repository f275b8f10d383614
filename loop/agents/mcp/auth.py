"""Who may use the server over HTTP: one subject, with a token that the owner's issuer signed."""

from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

import jwt
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric.rsa import RSAPublicKey
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from mcp.server.auth.provider import AccessToken
from mcp.server.auth.settings import AuthSettings

from loop.errors import LoopError

SCOPE = "apastra:evaluate"
_LEAST_KEY_BITS = 2048


@dataclass(frozen=True)
class Verifier:
    issuer: str
    resource: str
    subject: str
    key: RSAPublicKey

    @classmethod
    def of(
        cls, issuer: str | None, resource: str | None, subject: str | None, key_file: Path | None
    ) -> "Verifier":
        if not (issuer and resource and subject and key_file):
            raise LoopError(
                "HTTP needs --auth-issuer, --resource-url, --auth-subject and --auth-public-key"
            )
        if not (_is_https(issuer) and _is_https(resource)):
            raise LoopError("--auth-issuer and --resource-url must be https URLs")
        try:
            key = load_pem_public_key(key_file.read_bytes())
        except (ValueError, UnsupportedAlgorithm):
            raise LoopError(f"{key_file} is not a public key in PEM form") from None
        if not isinstance(key, RSAPublicKey) or key.key_size < _LEAST_KEY_BITS:
            raise LoopError(f"{key_file} must be an RSA key of at least {_LEAST_KEY_BITS} bits")
        return cls(issuer, resource, subject, key)

    @property
    def settings(self) -> AuthSettings:
        urls = {"issuer_url": self.issuer, "resource_server_url": self.resource}
        return AuthSettings.model_validate(
            {**urls, "required_scopes": [SCOPE], "validate_token_resource": True}
        )

    async def verify_token(self, token: str) -> AccessToken | None:
        try:
            claims = jwt.decode(
                token,
                self.key,
                algorithms=["RS256"],
                issuer=self.issuer,
                audience=self.resource,
                subject=self.subject,
                options={"require": ["exp", "iat", "iss", "aud", "sub"]},
            )
        except jwt.PyJWTError:
            return None
        scope = claims.get("scope")
        return AccessToken(
            token=token,
            client_id=self.subject,
            scopes=scope.split() if isinstance(scope, str) else [],
            expires_at=int(claims["exp"]),
            resource=self.resource,
        )


def _is_https(url: str) -> bool:
    try:
        parts = urlsplit(url)
        return parts.scheme == "https" and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False
