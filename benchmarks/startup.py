"""What a newcomer waits for: `loop --help`, and the size of the first install."""

import os
import resource
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

MOST_RATIO, MOST_MEGABYTES = 3, 400
ROOT = Path(__file__).parent.parent


def processor_seconds(*arguments: str) -> float:
    def once() -> float:
        before = resource.getrusage(resource.RUSAGE_CHILDREN)
        subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
        after = resource.getrusage(resource.RUSAGE_CHILDREN)
        return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime

    return median(once() for _ in range(11))


def install_megabytes() -> float:
    """Of `make install` in a copy of the checkout, as `du` counts it."""
    with tempfile.TemporaryDirectory() as scratch:
        ignored = shutil.ignore_patterns(".*", "node_modules", "public", "runs")
        copy = shutil.copytree(ROOT, Path(scratch, "copy"), ignore=ignored)
        subprocess.run(["make", "install"], cwd=copy, check=True, capture_output=True)
        return sum(os.lstat(path).st_blocks for path in (copy / ".venv").rglob("*")) * 512 / 2**20


def main() -> bool:
    typer = processor_seconds("-c", "import typer")
    ratios = {
        flag: processor_seconds("-m", "loop", flag) / typer for flag in ("--version", "--help")
    }
    for flag, ratio in ratios.items():
        print(
            f"loop {flag}: {ratio:.1f} times the {typer * 1000:.0f} ms of importing typer",
            flush=True,
        )
    size = install_megabytes()
    print(f"The first install: {size:.0f} MB")
    return max(ratios.values()) <= MOST_RATIO and size <= MOST_MEGABYTES


if __name__ == "__main__":
    sys.exit(not main())
