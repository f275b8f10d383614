"""Fuzzes each parser for a time, and exits 1 on a traceback or a hang. Needs a Unix system."""

import argparse
import resource
import signal
import sys
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from random import Random

from fuzz.mutations import mutate
from fuzz.target import Target
from fuzz.targets import TARGETS
from loop.errors import LoopError

HANG_CPU_SECONDS = 5
MEMORY_CAP = 2 * 10**9


class Hang(BaseException):
    """Not an `Exception`, so that no parser can catch it."""


def _raise_hang(*_: object) -> None:
    raise Hang(f"over {HANG_CPU_SECONDS} CPU seconds")


def fault_in(target: Target, content: bytes, folder: Path) -> BaseException | None:
    signal.setitimer(signal.ITIMER_PROF, HANG_CPU_SECONDS)
    try:
        target.parse(content, folder)
    except LoopError:
        pass
    except (Exception, Hang) as fault:
        return fault
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
    return None


def fuzz(name: str, seconds: float, seed: int, findings: Path) -> int:
    """Keeps the first input that fails at each place, and returns the number of places."""
    signal.signal(signal.SIGPROF, _raise_hang)
    if sys.platform == "linux":
        resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_CAP, MEMORY_CAP))
    target, random, places = TARGETS[name], Random(seed), set[str]()
    seeds, executions = target.seeds(), 0
    with tempfile.TemporaryDirectory() as folder:
        target.parse(seeds[0], Path(folder))  # A target that refuses its own seed tests nothing.
        started, cpu_before = time.monotonic(), time.process_time()
        while time.monotonic() - started < seconds:
            content = mutate(random.choice(seeds), seeds, random)
            executions += 1
            fault = fault_in(target, content, Path(folder))
            if fault and (place := _place_of(fault)) not in places:
                places.add(place)
                kept = findings / f"{name}-{seed}-{executions}"
                findings.mkdir(parents=True, exist_ok=True)
                kept.write_bytes(content)
                kept.with_suffix(".txt").write_text(_ascii_traceback(fault))
                print(f"{name}: {place}; the input is {kept}", flush=True)
    cpu = time.process_time() - cpu_before
    print(
        f"{name}: {executions:,} inputs in {seconds:.0f} s ({cpu:.0f} CPU s), {len(places)} faults",
        flush=True,
    )
    return len(places)


def _ascii_traceback(fault: BaseException) -> str:
    return "".join(traceback.format_exception(fault)).encode("ascii", "replace").decode()


def _place_of(fault: BaseException) -> str:
    frames = traceback.extract_tb(fault.__traceback__)
    last = ([frame for frame in frames if "loop" in Path(frame.filename).parts] or frames)[-1]
    return f"{type(fault).__name__} in {Path(last.filename).name}, {last.name}"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m fuzz", description=__doc__)
    parser.add_argument("parsers", nargs="*", help=f"default: all of {', '.join(TARGETS)}")
    parser.add_argument("--seconds", type=float, default=600, help="for each parser")
    parser.add_argument("--jobs", type=int, help="parsers at once; default: one for each core")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--findings", type=Path, default=Path("build", "fuzz"))
    given = parser.parse_args()
    if unknown := set(given.parsers) - TARGETS.keys():
        parser.error(f"no parser named {', '.join(sorted(unknown))}")
    run = partial(fuzz, seconds=given.seconds, seed=given.seed, findings=given.findings)
    with ProcessPoolExecutor(given.jobs) as pool:
        return int(sum(pool.map(run, given.parsers or TARGETS)) > 0)


if __name__ == "__main__":
    sys.exit(main())
