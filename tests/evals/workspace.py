"""A small promptops/ project, and `loop` run in this process for speed."""

import json
import shlex
import signal
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import pytest
import yaml

from loop.cli.main import main
from loop.evals.builtin import __main__
from loop.evals.runner import AdapterCrashed, run_adapter

RATIO = {"version": "1", "unit": "ratio", "direction": "higher_is_better"}
MILLISECONDS = {"version": "1", "unit": "ms", "direction": "lower_is_better"}
CASE_IDS = [f"c{number}" for number in range(10)]
ECHO = Path(__file__).with_name("echo_adapter.py")
_ECHO_CODE = compile(ECHO.read_text(), ECHO, "exec")


@dataclass
class Ended:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Workspace:
    def __init__(self, root, monkeypatch, capsys):
        self.root, self._monkeypatch, self._capsys = root, monkeypatch, capsys
        monkeypatch.chdir(root)

    def loop(self, *arguments):
        self._monkeypatch.setattr(sys, "argv", ["loop", *map(str, arguments)])
        handlers = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGHUP)}
        with pytest.raises(SystemExit) as ending:
            main()
        for number, handler in handlers.items():
            signal.signal(number, handler)
        return Ended(ending.value.code or 0, *self._capsys.readouterr())

    def enter(self, folder):
        self.root /= folder
        self._monkeypatch.chdir(self.root)

    def write(self, name, content):
        path = self.root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".jsonl" and isinstance(content, list):
            content = "".join(json.dumps(row) + "\n" for row in content)
        elif not isinstance(content, str):
            content = json.dumps(content) if path.suffix == ".json" else yaml.safe_dump(content)
        path.write_text(content, encoding="utf-8", newline="")
        return path

    def read(self, name):
        text = (self.root / name).read_text(encoding="utf-8")
        if name.endswith(".jsonl"):
            return [json.loads(line) for line in text.split("\n") if line]
        return json.loads(text) if name.endswith(".json") else yaml.safe_load(text)

    def edit(self, name, **changes):
        """A change to `None` removes the key."""
        merged = self.read(name) | changes
        self.write(name, {key: value for key, value in merged.items() if value is not None})

    def fill(self):
        self.prompt("Say {{text}}")
        self.cases(CASE_IDS)
        self.metrics(right=RATIO)
        self.adapter()
        self.policy(allowed_delta=0.1)
        lists = {"datasets": ["d"], "evaluators": ["e"], "model_matrix": ["m"]}
        suite = {"id": "s", "name": "S", "prompt": "p", "thresholds": {"right": 0.5}, **lists}
        self.write("promptops/suites/s.yaml", suite)
        return self

    def suite(self, **changes):
        self.edit("promptops/suites/s.yaml", **changes)

    def prompt(self, template, **more):
        spec = {"id": "p", "variables": {"text": {"type": "string"}}, "template": template}
        self.write("promptops/prompts/p.yaml", spec | more)

    def cases(self, ids, **more):
        rows = [{"case_id": name, "inputs": {"text": f"text of {name}"}, **more} for name in ids]
        self.write("promptops/datasets/d.jsonl", rows)

    def metrics(self, kind="deterministic", config=None, **definitions):
        evaluator = {"id": "e", "type": kind, "metrics": [*definitions], "config": config or {}}
        self.write("promptops/evaluators/e.yaml", evaluator | {"metric_definitions": definitions})

    def policy(self, **rule):
        default = {"metric": "right", "direction": "higher_is_better", "severity": "blocker"}
        self.write("promptops/policies/strict.yaml", {"baseline": "v1", "rules": [default | rule]})

    def adapter(self, fault="none", name="echo"):
        spec = {
            "id": "echo",
            "type": "harness_adapter",
            "version": "1.0.0",
            "execution_mode": "measured",
            "capabilities": ["run_suite"],
            "entrypoint": shlex.join([sys.executable, "-S", str(ECHO), fault]),
        }
        self.write(f"promptops/harnesses/{name}.yaml", spec)

    def eval(self, folder="run", *more, adapter="echo"):
        return self.loop("eval", "s", "--adapter", adapter, "--output-dir", folder, *more)


def run_echo_here(adapter, folder, *others):
    """Spares two interpreters, unless the test is about the adapter's process."""
    *_, script, fault = ["", *adapter.command]
    if script != str(ECHO) or fault in ("crash", "flood", "hang", "leak"):
        return run_adapter(adapter, folder, *others)
    arguments = [script, fault, str(folder / "run_request.json"), str(folder.resolve())]
    with mock.patch("sys.argv", arguments), suppress(SystemExit):
        return exec(_ECHO_CODE, {})


def run_builtin_here(adapter, folder, *others):
    """In this process, which has already imported the SDKs."""
    if not adapter.is_builtin:
        return run_echo_here(adapter, folder, *others)
    flags = [word for word in adapter.command if word.startswith("--")]
    try:
        return __main__.main([*flags, str(folder / "run_request.json"), str(folder)])
    except SystemExit as ending:
        raise AdapterCrashed(ending.code) from None


def assert_children_ended(project):
    pids = (project.root / "children").read_text().replace(" ", ",")
    for _ in range(100):
        states = subprocess.run(["ps", "-o", "stat=", "-p", pids], capture_output=True).stdout
        if all(state.startswith(b"Z") for state in states.split()):
            return
        time.sleep(0.05)
    pytest.fail(f"still running: {pids}")
