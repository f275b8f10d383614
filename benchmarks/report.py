"""Times `loop report`, start-up included, on the default run and on a large one."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks.made_up_runs import MadeUpRun

DEFAULT_RUN = Path(__file__).parent.parent / "runs" / "showcase.jsonl"


def seconds_for(module: str, *arguments: object, repeats: int = 3) -> float:
    times = []
    for _ in range(repeats):
        started = time.perf_counter()
        command = [sys.executable, "-m", module, *map(str, arguments)]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        times.append(time.perf_counter() - started)
    return median(times)


def within(name: str, measured: float, target: float, unit: str) -> bool:
    print(f"{name}: {measured:.2f} {unit} (target: at most {target:g} {unit})")
    return measured <= target


def main() -> int:
    met = [within("Report, default run", seconds_for("loop", "report", DEFAULT_RUN), 2, "s")]
    with tempfile.TemporaryDirectory() as scratch:
        log = MadeUpRun(rows=5000, labels=77, edits=30).write(Path(scratch) / "large.jsonl")
        name = "Report, 5,000 rows by 30 iterations"
        met.append(within(name, seconds_for("loop", "report", log), 15, "s"))
    return int(not all(met))


if __name__ == "__main__":
    sys.exit(main())
