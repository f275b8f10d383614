"""Where each registry is. A variable points its pins at a mirror."""

import os

_REGISTRIES = {
    "github-release": (("LOOP_GITHUB_URL", "GITHUB_API_URL"), "https://api.github.com"),
    "npm": (
        ("LOOP_NPM_URL", "npm_config_registry", "NPM_CONFIG_REGISTRY"),
        "https://registry.npmjs.org",
    ),
    "pypi": (("LOOP_PYPI_URL",), "https://pypi.org"),
}
REMOTE_PREFIXES = ("git+", "https://", "http://", "oci://", *(f"{name}:" for name in _REGISTRIES))


def base_url(pin: str) -> str:
    """Empty for a pin that names its own host."""
    variables, default = _REGISTRIES.get(pin.partition(":")[0], ((), ""))
    return next(filter(None, map(os.environ.get, variables)), default).rstrip("/")
