"""Times the `hf:` provider of whichever version is on the path, for `hf_scoring`.

It reads a model's id and the requests as JSON, and prints its measurements as JSON. The first two
requests load the model and encode the prompt, and the others are timed.
"""

import json
import pkgutil
import resource
import sys
import time


def main() -> None:
    given = json.load(sys.stdin)
    provider, bodies = pkgutil.resolve_name(given["provider"])(given["model"]), given["bodies"]
    started = time.perf_counter()
    replies = list(provider.send_all([bodies[0], bodies[-1]], lambda _: None))
    warm = time.perf_counter()
    replies[1:1] = provider.send_all(bodies[1:-1], lambda _: None)
    ended, rows = time.perf_counter(), len(bodies) - 2
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    measured = {
        "first_seconds": warm - started,
        "row_seconds": (ended - warm) / rows,
        "row_tokens": sum(reply.usage.tokens for reply in replies[1:-1]) / rows,
        "gigabytes": peak * (1 if sys.platform == "darwin" else 1024) / 1e9,
        "answers": [next(iter(json.loads(reply.text).values())) for reply in replies],
    }
    json.dump(measured, sys.stdout)


if __name__ == "__main__":
    main()
