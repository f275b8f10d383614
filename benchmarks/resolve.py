"""What an application pays to import `loop` and resolve a cached prompt through its manifest."""

import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

from benchmarks.installed import as_installed

TARGET_MS = 100
_REPEATS = 11
_PROMPT = "id: sort\nvariables: {mail: {type: string}}\ntemplate: 'Sort {{mail}}'\n"
_APPLICATION = """
import time
started = time.perf_counter()
import loop
template, _ = loop.resolve("sort", "consumption.yaml", {"mail": "this"})
assert template == "Sort this"
print((time.perf_counter() - started) * 1000)
"""


def publish(repository: Path, environment: dict[str, str]) -> str:
    """Tags and packages a prompt, and returns the package's digest."""
    prompt = repository / "promptops/prompts/sort.yaml"
    prompt.parent.mkdir(parents=True)
    prompt.write_text(_PROMPT)
    git = ["git", "-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com"]
    for arguments in ("init -q", "add -A", "commit -qm Publish", "tag v1.0.0"):
        subprocess.run([*git, *arguments.split()], cwd=repository, env=environment, check=True)
    package = [sys.executable, "-m", "loop", "package", "sort", "--out", "package.json"]
    said = subprocess.check_output(package, cwd=repository, env=environment, text=True)
    prompt.unlink()
    return said.split()[-1]


def main() -> int:
    with tempfile.TemporaryDirectory() as scratch:
        repository = Path(scratch, "repository")
        environment = as_installed(scratch)
        pins = {
            "a digest": publish(repository, environment),
            "a git URL and tag": f"git+{repository.as_uri()}#v1.0.0",
            "a range of local tags": "semver:^1.0.0",
        }
        medians = []
        for name, pin in pins.items():
            manifest = f"version: '1'\nprompts:\n  sort: {{id: sort, pin: '{pin}'}}\n"
            (repository / "consumption.yaml").write_text(manifest)
            command = [sys.executable, "-c", _APPLICATION]
            _first, *cached = (
                float(subprocess.check_output(command, cwd=repository, env=environment))
                for _ in range(_REPEATS + 1)
            )
            medians.append(median(cached))
            print(f"Import and resolve by {name}: {medians[-1]:.0f} ms (target: under {TARGET_MS})")
    return 0 if max(medians) < TARGET_MS else 1


if __name__ == "__main__":
    sys.exit(main())
