"""The environment for timing a start-up."""

import os


def as_installed(scratch: str) -> dict[str, str]:
    """An empty home and cache. Compiled modules are kept, as pip keeps them for a wheel."""
    return os.environ | {
        "HOME": scratch,
        "LOOP_CACHE_DIR": f"{scratch}/cache",
        "PYTHONPYCACHEPREFIX": f"{scratch}/compiled",
        "PYTHONDONTWRITEBYTECODE": "",
    }
