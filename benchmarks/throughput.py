"""How near a run on a provider comes to the limit that latency and concurrency set."""

import sys
import tempfile
import time
from typing import Any

from benchmarks.process import measure
from tests.fake_api import FakeApi

LATENCY = 0.25
CONCURRENCY = 16
TARGET = 1.15


def ratio(model: str) -> float:
    server: Any = FakeApi
    arrivals: list[float] = []
    with server() as api, tempfile.TemporaryDirectory() as folder:
        api.latency = LATENCY
        api.script = lambda _: arrivals.append(time.perf_counter())
        options = ("--model", model, "--concurrency", CONCURRENCY)
        run = measure("run", *options, folder=folder, LOOP_CACHE_DIR=folder, **api.environment)
    ideal = len(arrivals) * LATENCY / CONCURRENCY
    calling = arrivals[-1] + LATENCY - arrivals[0]
    print(
        f"{model}: {len(arrivals):,} calls in {run.seconds:.1f} s, start-up included, "
        f"{run.seconds / ideal:.2f} times the ideal {ideal:.1f} s (target {TARGET}); "
        f"{calling / ideal:.2f} times from the first call to the last"
    )
    return run.seconds / ideal


if __name__ == "__main__":
    sys.exit(max(map(ratio, ("anthropic", "openai:toy"))) > TARGET)
