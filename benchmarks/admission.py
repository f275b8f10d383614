"""Time to admit an eval run of 10,000 trials, from its files to its verdict."""

import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from loop.evals.evidence.stored import admit_run
from loop.evals.scaffolding import scaffold

TRIALS = 10_000
TARGET_SECONDS = 5


def make_run(root: Path) -> Path:
    """One trial for each case, which gives the most rows and the largest request."""
    scaffold(root)
    dataset = root / "promptops/datasets/triage.jsonl"
    starter = [json.loads(line) for line in dataset.read_text().splitlines()]
    cases = (starter[n % len(starter)] | {"case_id": f"case-{n}"} for n in range(TRIALS))
    dataset.write_text("".join(json.dumps(case) + "\n" for case in cases))
    loop(root, "eval", "triage", "--adapter", "builtin", "--output-dir", "run")
    return root / "run"


def loop(root: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "loop", *arguments]
    subprocess.run(command, cwd=root, check=True, stdout=subprocess.DEVNULL)


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        folder = make_run(Path(scratch))
        assert sum(len(case.trials) for case in admit_run(folder).cases) == TRIALS
        started = time.perf_counter()
        loop(Path(scratch), "gate", "run", "--adapter", "builtin")
        seconds = time.perf_counter() - started
    print(
        f"Admitting {TRIALS:,} trials (`loop gate`, start-up included): "
        f"{seconds:.2f} s (target: under {TARGET_SECONDS} s)"
    )
    return 0 if seconds < TARGET_SECONDS else 1


if __name__ == "__main__":
    sys.exit(main())
