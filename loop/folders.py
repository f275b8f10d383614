"""Where the program finds its own files, and keeps what it can fetch or pay for again."""

import os
from pathlib import Path

_INSTALLED_IN = Path(__file__).parent.parent


def cache_folder() -> Path:
    if chosen := os.environ.get("LOOP_CACHE_DIR"):
        return Path(chosen)
    from platformdirs import user_cache_path

    return user_cache_path("loop-replay")


def bundled_folder(package: str, name: str) -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    inside = _INSTALLED_IN / package / name
    return inside if inside.is_dir() else _INSTALLED_IN / name
