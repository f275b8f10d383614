"""Where the program keeps what it can fetch or pay for again."""

import os
from pathlib import Path

from platformdirs import user_cache_path


def cache_folder() -> Path:
    return Path(os.environ.get("LOOP_CACHE_DIR") or user_cache_path("loop-replay"))
