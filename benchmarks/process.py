"""Times a `loop` command in a process of its own, and reads its peak memory."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple


class Measured(NamedTuple):
    seconds: float
    megabytes: float


def measure(*arguments: object, folder: str | Path, **environment: str) -> Measured:
    command = [sys.executable, "-m", "loop", *map(str, arguments)]
    started = time.perf_counter()
    with Path(folder, "output.txt").open("w+") as output:
        process = subprocess.Popen(
            command, cwd=folder, env=os.environ | environment, stdout=output, stderr=output
        )
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            output.seek(0)
            sys.exit(output.read())
    peak_bytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return Measured(time.perf_counter() - started, peak_bytes / 1e6)


def public_data() -> Path:
    """The folder that holds the public data sets, where they are not to be downloaded."""
    default = Path(__file__).parents[2] / "shared" / "data"
    return Path(os.environ.get("LOOP_DATA_DIR") or default).resolve()
